// Mixed precision: the context's setting, and where it does not apply.
#include "graph/precision.h"

#include "graph/context.h"

static const nn_dtype product_dtypes[] = {[NN_PRECISION_FP32] = NN_F32,
                                          [NN_PRECISION_BF16] = NN_BF16,
                                          [NN_PRECISION_F16] = NN_F16,
                                          [NN_PRECISION_TF32] = NN_F32};

nn_status nn_set_precision(nn_context *nn, nn_precision precision)
{
    call c = call_begin(nn, "precision");
    if ((uint32_t)precision >= (uint32_t)COUNT_OF(product_dtypes))
        fail(nn, NN_ERROR_ARGUMENT, "%d is no nn_precision", (int)precision);
    else if (is_usable(nn) && check_type(nn, &(tensor_type){.dtype = product_dtypes[precision]}))
        mode_write(nn, &nn->precision, (int32_t)precision);
    return call_end(c);
}

nn_precision nn_context_precision(nn_context *nn)
{
    return nn ? (nn_precision)mode_read(nn, &nn->precision) : NN_PRECISION_FP32;
}

nn_dtype product_dtype(nn_context *nn)
{
    return nn && nn->exact_depth == 0 ? product_dtypes[nn_context_precision(nn)] : NN_F32;
}

bool products_are_rough(nn_context *nn)
{
    return nn->exact_depth > 0 ? nn->exact_depth == nn->rough_depth
                               : nn_context_precision(nn) == NN_PRECISION_TF32;
}

void exact_begin(nn_context *nn)
{
    if (nn)
        nn->exact_depth++;
}

void exact_end(nn_context *nn)
{
    if (nn)
        nn->exact_depth--;
}

int32_t inherit_begin(nn_context *nn, bool rough)
{
    int32_t outer = nn->rough_depth;
    exact_begin(nn);
    nn->rough_depth = rough ? nn->exact_depth : 0;
    return outer;
}

void inherit_end(nn_context *nn, int32_t outer)
{
    nn->rough_depth = outer;
    exact_end(nn);
}
