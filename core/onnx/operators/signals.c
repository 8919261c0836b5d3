// Fourier transforms, and the windows and filter banks of audio models.
#include "onnx/operators/operators.h"

// ---- Transforms ---------------------------------------------------------------------------------

// Along an axis of x, whose last axis holds a real number or a complex one.
static nn_tensor transformed(const use *u, nn_tensor x, int32_t axis, bool is_inverse,
                             bool is_one_sided)
{
    int64_t parts = nn_size(x, -1);
    if (parts != 1 && (parts != 2 || is_one_sided))
        return malformed(u, "the signal %s must end in an axis of size 1%s",
                         shape_text(nn_shape_of(x)).text, is_one_sided ? "" : " or 2");
    if (is_one_sided)
        return nn_rfft(nn_select(x, -1, 0), NN_AXES(axis), NN_FFT_BACKWARD);
    x = parts == 1 ? nn_complex(nn_select(x, -1, 0), NN_NO_TENSOR) : x;
    return (is_inverse ? nn_ifft : nn_fft)(x, NN_AXES(axis), NN_FFT_BACKWARD);
}

static nn_tensor dft(const use *u)
{
    nn_tensor x = operand(u, 0);
    int64_t given =
        u->model->opset < 20 ? integer_attribute(u, "axis", 1) : integer_input(u, 2, -2);
    int32_t axis = axis_within(u, given, nn_rank(x));
    bool is_inverse = integer_attribute(u, "inverse", 0);
    bool is_one_sided = integer_attribute(u, "onesided", 0);
    int64_t size = nn_size(x, axis);
    int64_t length = integer_input(u, 1, is_inverse && is_one_sided ? 2 * (size - 1) : size);
    if (axis == nn_rank(x) - 1 || length < 1)
        return malformed(u, "axis %" PRId64 " of %s has no transform of length %" PRId64, given,
                         shape_text(nn_shape_of(x)).text, length);
    if (is_inverse && is_one_sided)
        return nn_unsqueeze(nn_irfft(x, NN_AXES(axis), length, NN_FFT_BACKWARD), -1);
    return transformed(u, nn_pad(x, axis, 0, length - size, NN_PAD_CONSTANT, 0), axis, is_inverse,
                       is_one_sided);
}

// PyTorch leaves out the last axis of a real signal.
static nn_tensor stft(const use *u)
{
    nn_tensor x = operand(u, 0);
    x = nn_rank(x) == 2 ? nn_unsqueeze(x, -1) : x;
    int64_t hop = integer_input(u, 1, 0);
    int64_t length =
        integer_input(u, 3, has_input(u, 2) ? nn_element_count(operand(u, 2)) : nn_size(x, 1));
    if (nn_rank(x) != 3 || hop < 1 || length < 1 || length > nn_size(x, 1))
        return malformed(u, "%s has no frames of %" PRId64 " points that are %" PRId64 " apart",
                         shape_text(input_shape(u, 0)).text, length, hop);
    nn_tensor starts =
        nn_mul(counting(u->nn, (nn_size(x, 1) - length) / hop + 1), nn_integer(u->nn, hop));
    nn_tensor frames = nn_take(x, 1, nn_add(nn_unsqueeze(starts, 1), counting(u->nn, length)));
    if (has_input(u, 2))
        frames = nn_mul(frames, with_trailing_ones(operand(u, 2), 1));
    return transformed(u, frames, 2, false, integer_attribute(u, "onesided", 1));
}

// ---- Windows and filters ------------------------------------------------------------------------

// A sum of cosines, whose signs alternate.
static nn_tensor window(const use *u)
{
    static const double hann[] = {0.5, 0.5, 0};
    static const double hamming[] = {25.0 / 46, 21.0 / 46, 0};
    static const double blackman[] = {0.42, 0.5, 0.08};
    const double *terms = step_is(u->step, "HannWindow")      ? hann
                          : step_is(u->step, "HammingWindow") ? hamming
                                                              : blackman;
    nn_dtype dtype = dtype_attribute(u, "output_datatype", NN_F32);
    double size = real_input(u, 0, 0);
    double period = fmax(size - !integer_attribute(u, "periodic", 1), 1);
    nn_tensor angles = nn_mul_scalar(
        nn_arange(u->nn, dtype == NN_F64 ? NN_F64 : NN_F32, 0, size, 1), 2 * M_PI / period);
    nn_tensor y = nn_add_scalar(nn_mul_scalar(nn_cos(angles), -terms[1]), terms[0]);
    return nn_cast(nn_add(y, nn_mul_scalar(nn_cos(nn_mul_scalar(angles, 2)), terms[2])),
                   device_dtype(u->nn, dtype));
}

static double mel_of(double hertz)
{
    return 2595 * log10(1 + hertz / 700);
}

// Triangles whose corners are evenly spaced in mel, and rounded down to whole bins.
static nn_tensor mel_weights(const use *u)
{
    int64_t bands = integer_input(u, 0, 0);
    double length = real_input(u, 1, 0);
    double rate = real_input(u, 2, 0);
    double low = real_input(u, 3, 0);
    double high = real_input(u, 4, 0);
    if (bands < 1 || bands > MAX_KNOWN_INDICES || !isfinite(low + high + rate + length) ||
        length < 1 || rate < 1 || low < 0 || high < low || high > rate)
        return malformed(u, "there are no %" PRId64 " bands from %g to %g Hz", bands, low, high);
    float *corners = region_allocate(u->memory, (size_t)bands + 2, sizeof *corners);
    for (int64_t i = 0; corners && i < bands + 2; i++) {
        double mel = mel_of(low) + (mel_of(high) - mel_of(low)) * (double)i / (double)(bands + 2);
        corners[i] = (float)floor((length + 1) * 700 * (pow(10, mel / 2595) - 1) / rate);
    }
    nn_tensor all = nn_from_f32(u->nn, corners, NN_SHAPE(bands + 2));
    nn_tensor peaks = nn_slice(all, 0, 1, -1, 1);
    nn_tensor offsets =
        nn_sub(nn_unsqueeze(nn_arange(u->nn, NN_F32, 0, floor(length / 2) + 1, 1), 1), peaks);
    nn_tensor widths =
        nn_where(nn_less(offsets, nn_scalar(u->nn, 0)), nn_sub(peaks, nn_slice(all, 0, 0, -2, 1)),
                 nn_sub(nn_slice(all, 0, 2, INT64_MAX, 1), peaks));
    widths = nn_clip_scalar(widths, 1, INFINITY);
    nn_tensor y = nn_div(nn_relu(nn_sub(widths, nn_abs(offsets))), widths);
    return nn_cast(y, device_dtype(u->nn, dtype_attribute(u, "output_datatype", NN_F32)));
}

const onnx_operator signal_operators[] = {
    {"BlackmanWindow", 1, 1, 1, window, .attributes = "output_datatype periodic"},
    {"DFT", 1, 3, 1, dft, .attributes = "axis inverse onesided"},
    {"HammingWindow", 1, 1, 1, window, .attributes = "output_datatype periodic"},
    {"HannWindow", 1, 1, 1, window, .attributes = "output_datatype periodic"},
    {"MelWeightMatrix", 5, 5, 1, mel_weights, "output_datatype", .settings = FROM_INPUT(0)},
    {"STFT", 2, 4, 1, stft, "onesided", .settings = FROM_INPUT(1)},
    {0},
};
