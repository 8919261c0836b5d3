// Linear algebra: Cholesky's factor, linear systems, inverses and determinants.
//
// A matrix `a` is [..., n, n], of floats, and its leading axes are a batch. A right side `b` has
// a's dtype. It is [..., n, k], whose leading axes broadcast with a's, or a vector [n]. Handles and
// errors are as in ops.h. bf16 and f16 are computed in f32, and nn_set_precision changes nothing.
//
// A matrix that has no factor or no inverse is an NN_ERROR_MATRIX. Like a bad index, that comes
// back with the next read, and the step changes no variable. A pivot that is no larger than its own
// rounding error counts as zero.
#ifndef NNGRAD_LINALG_H
#define NNGRAD_LINALG_H

#include <nngrad/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

// A diagonal of the last two axes, which need not be equal: 0 is the main one, 1 the one above.
NN_API nn_tensor nn_diagonal(nn_tensor x, int64_t diagonal);

// The lower triangular L with L L' = a, or with `upper` its transpose. Only that triangle of a is
// read, and the gradient is symmetric. a must be positive definite.
NN_API nn_tensor nn_cholesky(nn_tensor a, bool upper);

// The x with a x = b, where only a's lower or upper triangle is read. With `unit`, its diagonal is
// taken to be ones. A zero on the diagonal is no error: it gives infinities or NaN, as dividing
// does. For x a = b, transpose a, b and x.
NN_API nn_tensor nn_solve_triangular(nn_tensor a, nn_tensor b, bool upper, bool unit);

// The x with a x = b, given factor = nn_cholesky(a, upper).
NN_API nn_tensor nn_cholesky_solve(nn_tensor factor, nn_tensor b, bool upper);

// The x with a x = b, by elimination with partial pivoting. As in PyTorch, a `b` that has a's shape
// without the last axis is a batch of vectors.
NN_API nn_tensor nn_solve(nn_tensor a, nn_tensor b);

NN_API nn_tensor nn_inverse(nn_tensor a);

// As nn_cholesky and nn_solve, but a matrix that fails is no error. Its result is all NaN, and
// `failures`, unless it is NULL, gets an i32 for each matrix of a: 0, or the first pivot that
// failed, counted from 1. These are PyTorch's cholesky_ex and solve_ex.
NN_API nn_tensor nn_try_cholesky(nn_tensor a, bool upper, nn_tensor *failures);
NN_API nn_tensor nn_try_solve(nn_tensor a, nn_tensor b, nn_tensor *failures);

// The determinant, [...]. A singular matrix is no error, and has a gradient; its higher derivatives
// are not finite.
NN_API nn_tensor nn_det(nn_tensor a);

// The logarithm of the determinant's absolute value, which does not overflow. `sign`, unless it is
// NULL, gets 1 or -1. A determinant of 0 gives -infinity and a sign of 0.
NN_API nn_tensor nn_slogdet(nn_tensor a, nn_tensor *sign);

// The logarithm of the determinant: NaN if that is negative.
NN_API nn_tensor nn_logdet(nn_tensor a);

#ifdef __cplusplus
}
#endif

#endif
