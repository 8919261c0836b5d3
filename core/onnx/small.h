// ONNX's element types that are no dtype: small integers, wide unsigned ones, and tiny floats.
// Their values are held in a dtype that has them all, and are brought back into range after each
// operator. A uint64 is held as the i64 with the same bits.
#ifndef ONNX_SMALL_H
#define ONNX_SMALL_H

#include <nngrad/tensor.h>

// Which patterns of a float's bits are no numbers.
typedef enum specials {
    SPECIALS_NONE,
    SPECIALS_LAST,       // all ones is NaN
    SPECIALS_MINUS_ZERO, // that is NaN
    SPECIALS_IEEE
} specials;

typedef struct small_type {
    const char *name;
    int32_t onnx; // its TensorProto.DataType
    nn_dtype holder;
    nn_dtype_kind kind;
    int32_t bits;
    // The rest is for a float.
    int32_t fraction_bits;
    int32_t bias;
    specials specials;
    double largest;
} small_type;

const small_type *small_type_of(int64_t onnx_type); // or NULL

bool is_uint64(const small_type *type); // false for NULL

// Its range. Not for uint64.
double small_lowest(const small_type *type);
double small_highest(const small_type *type);

// Elements of under 8 bits share a byte, the first in its lowest bits.
void widen_small(const small_type *type, const uint8_t *packed, int64_t count, void *held);

// x as a Cast to the type gives it: integers wrap, and floats round to even. A float that is too
// large becomes the largest if it `saturates`. A gradient passes through the rounding of floats.
nn_tensor narrowed(nn_tensor x, const small_type *type, bool saturates);

// The values of `rounded` with the gradient of `x`, where that is finite.
nn_tensor straight_through(nn_tensor rounded, nn_tensor x);

#endif
