// The optional instructions, written with the required ones, for a plugin that lacks them.
#ifndef OPS_LOWERING_H
#define OPS_LOWERING_H

#include "ops/pointwise.h"

nn_tensor lower_exp(const operands *p);
nn_tensor lower_expm1(const operands *p);
nn_tensor lower_log(const operands *p);
nn_tensor lower_log1p(const operands *p);
nn_tensor lower_pow(const operands *p);
nn_tensor lower_fmod(const operands *p);
nn_tensor lower_sin(const operands *p);
nn_tensor lower_cos(const operands *p);
nn_tensor lower_atan(const operands *p);
nn_tensor lower_tanh(const operands *p);
nn_tensor lower_erf(const operands *p);

// x * 2^power, for a whole float `power`. It overflows and underflows as a product does.
nn_tensor scaled_by_power_of_two(nn_tensor x, nn_tensor power);

// Writes a positive finite x as mantissa * 2^exponent, with the mantissa within a factor sqrt(2) of
// 1. The exponent is a whole float.
nn_tensor split_exponent(nn_tensor x, nn_tensor *exponent);

#endif
