// What a tensor's name or values suggest about its role.
#include "base/elements.h"
#include "onnx/roles/roles.h"

// ---- Names --------------------------------------------------------------------------------------

bool is_anonymous(const char *name)
{
    return strstr(name, "::") || name[0] == '/' || strncmp(name, "val_", 4) == 0 ||
           name[strspn(name, "0123456789")] == '\0';
}

// Whether the last part of a dotted name has one of these words between its underscores.
static bool has_word_among(const char *name, const char *const *words, int32_t count)
{
    const char *dot = strrchr(name, '.');
    for (const char *at = dot ? dot + 1 : name; *at; at += strspn(at, "_/")) {
        span word = {at, strcspn(at, "_/")};
        if (span_is_among(word, words, count))
            return true;
        at += word.length;
    }
    return false;
}

bool is_named_as_weight(const char *name)
{
    static const char *const words[] = {
        "weight", "bias",  "kernel",     "gamma",     "beta",        "token", "tokens",
        "cls",    "embed", "embeddings", "embedding", "temperature", "pos",   "positions"};
    return has_word_among(name, words, COUNT_OF(words)) || has_suffix(name, "logit_scale") ||
           has_suffix(name, "layer_scale");
}

bool is_named_as_buffer(const char *name)
{
    static const char *const words[] = {"mean",  "std",    "var", "running", "masked", "freq",
                                        "freqs", "cached", "cos", "sin",     "window", "fb"};
    return has_word_among(name, words, COUNT_OF(words)) || has_suffix(name, "mask");
}

// ---- Values -------------------------------------------------------------------------------------

bool is_filled(const nn_array *array)
{
    size_t width = nn_dtype_size(array->dtype);
    return array->bytes <= width ||
           memcmp(array->data, (const char *)array->data + width, array->bytes - width) == 0;
}

// Zeros and ones, or zeros and numbers that a softmax makes nothing of.
bool is_mask(const nn_array *array)
{
    const double hiding = -1e4;
    bool hides = false;
    for (int64_t i = 0; i < shape_elements(array->shape); i++) {
        double element = element_real(array->data, array->dtype, i);
        hides |= !isnan(element) && element <= hiding;
        if (element != 0 && element != 1 && (isnan(element) || element > hiding))
            return false;
    }
    return hides || !is_filled(array);
}

// The sine and cosine of half as many angles as a row is long: so its squares have a mean of 1/2.
bool is_sinusoid_table(const nn_array *array)
{
    const double rounding = 4e-3; // of bf16
    int64_t width = array->shape.rank < 2 ? 0 : array->shape.sizes[array->shape.rank - 1];
    int64_t count = shape_elements(array->shape);
    if (width < 4 || count < 2 * width || is_filled(array))
        return false;
    int64_t turning = 0; // rows that are not all zeros, as one for padding is
    for (int64_t row = 0; row < count; row += width) {
        double squares = 0;
        for (int64_t i = row; i < row + width; i++) {
            double element = element_real(array->data, array->dtype, i);
            if (!isfinite(element) || fabs(element) > 1)
                return false;
            squares += element * element;
        }
        if (squares > 0 && fabs(squares / (double)width - 0.5) > rounding)
            return false;
        turning += squares > 0;
    }
    return turning > 1;
}
