// Complex numbers and Fourier transforms.
//
// A complex tensor is a tensor of floats whose last axis has size 2: the real part, then the
// imaginary one. That is the memory of C's and Fortran's complex arrays, and PyTorch's
// view_as_real. Sums, slices and products with reals are the ordinary ops. In this header, shapes
// and axes leave that last axis out, so axis -1 of a complex tensor is the one before it.
//
// Handles and errors are as in ops.h. bf16 and f16 are computed in f32.
#ifndef NNGRAD_FFT_H
#define NNGRAD_FFT_H

#include <nngrad/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Complex numbers ----------------------------------------------------------------------------

// re + i im, where the two broadcast. `im` may be NN_NO_TENSOR, for zero. nn_select(z, -1, 0) and
// nn_select(z, -1, 1) give the parts back.
NN_API nn_tensor nn_complex(nn_tensor re, nn_tensor im);

NN_API nn_tensor nn_complex_conj(nn_tensor z);

// Element by element, with broadcasting.
NN_API nn_tensor nn_complex_mul(nn_tensor a, nn_tensor b);

// [..., M, K] x [..., K, N] gives [..., M, N], and the leading axes broadcast. It is one nn_matmul,
// which reads b in place.
NN_API nn_tensor nn_complex_matmul(nn_tensor a, nn_tensor b);

// ---- Transforms ---------------------------------------------------------------------------------

// Which direction is divided by the number of points, n.
typedef enum nn_fft_norm {
    NN_FFT_BACKWARD = 0, // the inverse: PyTorch's and NumPy's default
    NN_FFT_ORTHO = 1,    // both, by the root of n
    NN_FFT_FORWARD = 2
} nn_fft_norm;

// X[k] = the sum over j of z[j] exp(-2 pi i j k / n), along each of these axes; and its inverse.
// Both take and give complex tensors of one shape. Any length above 0 takes time in n log n. To
// transform at another length, use nn_pad first.
NN_API nn_tensor nn_fft(nn_tensor z, nn_axes axes, nn_fft_norm norm);
NN_API nn_tensor nn_ifft(nn_tensor z, nn_axes axes, nn_fft_norm norm);

// The transform of a real tensor, which is complex. Along the last axis in the list it has only the
// first n / 2 + 1 modes, since the others mirror them.
NN_API nn_tensor nn_rfft(nn_tensor x, nn_axes axes, nn_fft_norm norm);

// The inverse of nn_rfft. The last axis in the list gets `length` points, or for 0 an even number:
// 2 (modes - 1). Modes that are missing there count as zero, and those past length / 2
// are dropped. So are the imaginary parts that no real signal has.
NN_API nn_tensor nn_irfft(nn_tensor z, nn_axes axes, int64_t length, nn_fft_norm norm);

#ifdef __cplusplus
}
#endif

#endif
