// The rows of the table that pad a large product's odd sizes. padding.c explains them.
#ifndef REWRITE_PADDING_H
#define REWRITE_PADDING_H

#include "rewrite/pattern.h"

extern const pattern odd_product, padded_plus_bias, loss_of_padded;

nn_tensor padded_product(match *m);
nn_tensor bias_before_unpadding(match *m);
bool has_the_slices_rows(const match *m);
nn_tensor loss_before_unpadding(match *m);

#endif
