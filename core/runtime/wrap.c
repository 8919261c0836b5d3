// Tensors on the caller's own arrays.
#include "graph/context.h"

#include <nngrad/exchange.h>

static void do_nothing(void *user)
{
    (void)user;
}

static bool can_borrow(const nn_context *nn, const void *data, const tensor_type *type)
{
    // A true bool may be any byte in the caller's array, but is 1 in a tensor.
    return nn->device.limits.host_memory && data && type->dtype != NN_BOOL &&
           type_bytes(type) > 0 && (uintptr_t)data % nn_dtype_size(type->dtype) == 0;
}

nn_tensor nn_wrap_data(nn_context *nn, const void *data, nn_dtype dtype, nn_shape shape,
                       nn_release_function release, void *user)
{
    call c = call_begin(nn, "wrap_data");
    tensor_type type = {dtype, shape};
    release = release ? release : do_nothing;
    storage *borrowed = NULL;
    if (is_usable(nn) && check_type(nn, &type) && can_borrow(nn, data, &type))
        borrowed = pool_borrow(&nn->pool, data, type_bytes(&type), release, user);
    if (borrowed) {
        node *made = data_node(nn, &type, borrowed);
        return call_return(c, made ? handle_create(nn, made, NULL, nn->level) : invalid_tensor(nn));
    }
    nn_tensor copy = call_return(c, nn_from_data(nn, data, dtype, shape));
    release(user);
    return copy;
}
