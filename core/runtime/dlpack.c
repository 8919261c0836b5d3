// Tensors to and from DLPack, in host memory.
#include "graph/context.h"

#include <nngrad/exchange.h>

#if __has_include(<dlpack/dlpack.h>)

#include <dlpack/dlpack.h>
#include <stdlib.h>
#include <string.h>

enum { DATA_ALIGNMENT = 256 }; // that DLPack asks for

static DLDataType dlpack_type(nn_dtype dtype)
{
    const nn_dtype_info *info = nn_dtype_info_of(dtype);
    return (DLDataType){(uint8_t)info->dlpack, (uint8_t)(8 * info->bytes), 1};
}

static nn_status read_type(nn_context *nn, const DLTensor *given, tensor_type *type)
{
    int device = (int)given->device.device_type;
    if (device != kDLCPU && device != 3 && device != 11) // CUDA's and ROCm's pinned host memory
        return fail(nn, NN_ERROR_UNSUPPORTED, "device type %d is not host memory", device);
    if (given->ndim < 0 || given->ndim > NN_MAX_RANK || (given->ndim && !given->shape))
        return fail(nn, NN_ERROR_SHAPE, "rank %d is not from 0 to %d, or the shape is NULL",
                    given->ndim, NN_MAX_RANK);
    type->shape.rank = given->ndim;
    for (int32_t axis = 0; axis < given->ndim; axis++)
        type->shape.sizes[axis] = given->shape[axis];
    for (int32_t dtype = 0; dtype < NN_DTYPE_COUNT; dtype++) {
        type->dtype = (nn_dtype)dtype;
        DLDataType ours = dlpack_type(type->dtype);
        if (memcmp(&ours, &given->dtype, sizeof given->dtype) == 0)
            return check_type(nn, type) ? NN_OK : nn->error.code;
    }
    return fail(nn, NN_ERROR_DTYPE, "no dtype has DLPack's code %d, %d bits and %d lanes",
                given->dtype.code, given->dtype.bits, given->dtype.lanes);
}

static bool is_row_major(const DLTensor *given)
{
    int64_t stride = 1;
    for (int32_t axis = given->ndim - 1; given->strides && axis >= 0; axis--) {
        if (given->shape[axis] != 1 && given->strides[axis] != stride)
            return false;
        stride *= given->shape[axis];
    }
    return true;
}

static nn_tensor copy_strided(nn_context *nn, const char *data, const int64_t *strides,
                              const tensor_type *type)
{
    int64_t count = shape_count(&type->shape);
    int64_t item_bytes = (int64_t)nn_dtype_size(type->dtype);
    char *dense = heap_allocate(&nn->memory, (size_t)count, (size_t)item_bytes);
    for (int64_t i = 0; dense && i < count; i++) {
        int64_t offset = 0;
        for (int64_t axis = type->shape.rank - 1, rest = i; axis >= 0; axis--) {
            offset += rest % type->shape.sizes[axis] * strides[axis];
            rest /= type->shape.sizes[axis];
        }
        memcpy(dense + i * item_bytes, data + offset * item_bytes, (size_t)item_bytes);
    }
    nn_tensor copy = nn_from_data(nn, dense, type->dtype, type->shape);
    heap_free(&nn->memory, dense);
    return copy;
}

static void call_deleter(void *user)
{
    DLManagedTensor *tensor = user;
    if (tensor->deleter)
        tensor->deleter(tensor);
}

nn_tensor nn_from_dlpack(nn_context *nn, DLManagedTensor *tensor)
{
    call c = call_begin(nn, "from_dlpack");
    if (!tensor)
        return call_fail(c, NN_ERROR_ARGUMENT, "the tensor is NULL");
    const DLTensor *given = &tensor->dl_tensor;
    const char *data = given->data ? (const char *)given->data + given->byte_offset : NULL;
    tensor_type type = {0};
    nn_tensor copy = invalid_tensor(nn);
    if (is_usable(nn) && read_type(nn, given, &type) == NN_OK) {
        if (!data || is_row_major(given))
            return call_return(
                c, nn_wrap_data(nn, data, type.dtype, type.shape, call_deleter, tensor));
        copy = copy_strided(nn, data, given->strides, &type);
    }
    call_deleter(tensor);
    return call_return(c, copy);
}

// One block of the C library's, since it may outlive the context's allocator.
typedef struct exported {
    DLManagedTensor tensor;
    nn_shape shape;
    int64_t strides[NN_MAX_RANK];
    _Alignas(DATA_ALIGNMENT) char data[];
} exported;

static void free_exported(DLManagedTensor *tensor)
{
    free(tensor);
}

static exported *export_value(nn_context *nn, nn_tensor x, tensor_type type)
{
    size_t bytes = (size_t)type_bytes(&type);
    void *block = NULL;
    if (posix_memalign(&block, DATA_ALIGNMENT, sizeof(exported) + bytes) != 0) {
        fail(nn, NN_ERROR_MEMORY, "out of host memory for %zu bytes", bytes);
        return NULL;
    }
    exported *made = block;
    made->shape = type.shape;
    for (int64_t axis = type.shape.rank - 1, stride = 1; axis >= 0; axis--) {
        made->strides[axis] = stride;
        stride *= type.shape.sizes[axis];
    }
    made->tensor = (DLManagedTensor){.dl_tensor = {.data = made->data,
                                                   .device = {kDLCPU, 0},
                                                   .ndim = type.shape.rank,
                                                   .dtype = dlpack_type(type.dtype),
                                                   .shape = made->shape.sizes,
                                                   .strides = made->strides},
                                     .deleter = free_exported};
    if (nn_to_data(x, made->data, bytes) == NN_OK)
        return made;
    free(made);
    return NULL;
}

DLManagedTensor *nn_to_dlpack(nn_tensor x)
{
    call c = call_begin(x.context, "to_dlpack");
    const node *value = node_of(c.nn, x);
    exported *made = value ? export_value(c.nn, x, value->type) : NULL;
    call_end(c);
    return made ? &made->tensor : NULL;
}

#else

static nn_tensor refuse(nn_context *nn)
{
    return call_fail(call_begin(nn, "dlpack"), NN_ERROR_UNSUPPORTED,
                     "nngrad was built without dlpack.h (Debian: libdlpack-dev)");
}

nn_tensor nn_from_dlpack(nn_context *nn, struct DLManagedTensor *tensor)
{
    (void)tensor;
    return refuse(nn);
}

struct DLManagedTensor *nn_to_dlpack(nn_tensor x)
{
    refuse(x.context);
    return NULL;
}

#endif
