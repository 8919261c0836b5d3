// Moving values between the host and the device.
#include "runtime/evaluate.h"
#include "runtime/run.h"

#include <nngrad/ops.h>

#include <math.h>

// ---- In -----------------------------------------------------------------------------------------

static void upload(nn_context *nn, storage *to, const void *data, int64_t bytes)
{
    device *target = &nn->device;
    nn->counters.uploads++;
    nn->counters.upload_bytes += bytes;
    device_check(target, target->plugin.write(target->queue, to->buffer, data, bytes));
}

static void upload_bools(nn_context *nn, storage *to, const uint8_t *data, int64_t count)
{
    uint8_t *clean = heap_allocate(&nn->memory, (size_t)count, 1);
    for (int64_t i = 0; clean && i < count; i++)
        clean[i] = data[i] != 0;
    if (clean)
        upload(nn, to, clean, count);
    heap_free(&nn->memory, clean);
}

static nn_tensor from_host(const char *name, nn_context *nn, const void *data, tensor_type type)
{
    call c = call_begin(nn, name);
    if (!is_usable(nn) || !check_type(nn, &type))
        return call_abandon(c);
    int64_t bytes = type_bytes(&type);
    if (bytes > 0 && !data)
        return call_fail(c, NN_ERROR_ARGUMENT, "the data for %s is NULL", type_text(&type).text);
    storage *stored = bytes > 0 ? pool_acquire(&nn->pool, bytes) : NULL;
    if (stored && type.dtype == NN_BOOL)
        upload_bools(nn, stored, data, bytes);
    else if (stored)
        upload(nn, stored, data, bytes);
    node *made = data_node(nn, &type, stored);
    call_end(c);
    return handle_create(nn, made, NULL, nn->level);
}

nn_tensor nn_from_data(nn_context *nn, const void *data, nn_dtype dtype, nn_shape shape)
{
    return from_host("from_data", nn, data, (tensor_type){dtype, shape});
}

nn_tensor nn_from_f32(nn_context *nn, const float *data, nn_shape shape)
{
    return from_host("from_f32", nn, data, (tensor_type){NN_F32, shape});
}

nn_tensor nn_from_f64(nn_context *nn, const double *data, nn_shape shape)
{
    return from_host("from_f64", nn, data, (tensor_type){NN_F64, shape});
}

nn_tensor nn_from_i32(nn_context *nn, const int32_t *data, nn_shape shape)
{
    return from_host("from_i32", nn, data, (tensor_type){NN_I32, shape});
}

nn_tensor nn_from_i64(nn_context *nn, const int64_t *data, nn_shape shape)
{
    return from_host("from_i64", nn, data, (tensor_type){NN_I64, shape});
}

// ---- Out ----------------------------------------------------------------------------------------

static bool download_computed(nn_context *nn, const node *subject, void *data)
{
    device *target = &nn->device;
    int64_t bytes = type_bytes(&subject->type);
    if (bytes == 0)
        return wait_for_device(nn);
    nn->counters.downloads++;
    nn->counters.download_bytes += bytes;
    nn_status status = target->plugin.read(target->queue, data, subject->storage->buffer, bytes);
    return device_check(target, status) && wait_for_device(nn);
}

static bool download(nn_context *nn, nn_tensor x, void *data)
{
    const node *subject = evaluate(nn, &x, 1) ? node_of(nn, x) : NULL;
    return subject && download_computed(nn, subject, data);
}

// A block that the caller frees, or NULL.
static void *downloaded(nn_context *nn, nn_tensor x, const tensor_type *type)
{
    void *data = heap_allocate(&nn->memory, (size_t)type_bytes(type), 1);
    if (data && download(nn, x, data))
        return data;
    heap_free(&nn->memory, data);
    return NULL;
}

double nn_item(nn_tensor x)
{
    call c = call_begin(x.context, "item");
    const node *subject = node_of(c.nn, x);
    tensor_type type = subject ? subject->type : (tensor_type){0};
    union {
        double f64;
        float f32;
        int64_t i64;
        int32_t i32;
        uint16_t half;
    } element = {0};
    if (shape_count(&type.shape) != 1)
        fail(c.nn, NN_ERROR_SHAPE, "%s does not have exactly one element",
             shape_text(type.shape).text);
    download(c.nn, x, &element);
    if (call_end(c) != NN_OK)
        return NAN;
    return number_convert(number_load(&element, type.dtype, 0), type.dtype, NN_F64).real;
}

nn_status nn_to_data(nn_tensor x, void *data, size_t bytes)
{
    call c = call_begin(x.context, "to_data");
    const node *subject = node_of(c.nn, x);
    if (subject && (uint64_t)type_bytes(&subject->type) != bytes)
        fail(c.nn, NN_ERROR_SHAPE, "%s takes %lld bytes, not %zu", type_text(&subject->type).text,
             (long long)type_bytes(&subject->type), bytes);
    else if (!data && bytes > 0)
        fail(c.nn, NN_ERROR_ARGUMENT, "the destination is NULL");
    download(c.nn, x, data);
    return call_end(c);
}

static void convert(void *to, nn_dtype to_dtype, const void *from, nn_dtype dtype, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        nn_number number = number_convert(number_load(from, dtype, i), dtype, to_dtype);
        if (to_dtype == NN_F32)
            ((float *)to)[i] = (float)number.real;
        else if (to_dtype == NN_F64)
            ((double *)to)[i] = number.real;
        else if (to_dtype == NN_I32)
            ((int32_t *)to)[i] = (int32_t)number.integer;
        else
            ((int64_t *)to)[i] = number.integer;
    }
}

static nn_status to_host(const char *name, nn_tensor x, void *data, nn_dtype dtype, int64_t count)
{
    call c = call_begin(x.context, name);
    const node *subject = node_of(c.nn, x);
    if (!subject)
        return call_end(c);
    tensor_type type = subject->type;
    if (shape_count(&type.shape) != count) {
        fail(c.nn, NN_ERROR_SHAPE, "%s has %lld elements, not %lld", shape_text(type.shape).text,
             (long long)shape_count(&type.shape), (long long)count);
    } else if (!data && count > 0) {
        fail(c.nn, NN_ERROR_ARGUMENT, "the destination is NULL");
    } else if (type.dtype == dtype) {
        download(c.nn, x, data);
    } else {
        void *raw = downloaded(c.nn, x, &type);
        convert(data, dtype, raw, type.dtype, raw ? count : 0);
        heap_free(&c.nn->memory, raw);
    }
    return call_end(c);
}

nn_status nn_to_f32(nn_tensor x, float *data, int64_t count)
{
    return to_host("to_f32", x, data, NN_F32, count);
}

nn_status nn_to_f64(nn_tensor x, double *data, int64_t count)
{
    return to_host("to_f64", x, data, NN_F64, count);
}

nn_status nn_to_i32(nn_tensor x, int32_t *data, int64_t count)
{
    return to_host("to_i32", x, data, NN_I32, count);
}

nn_status nn_to_i64(nn_tensor x, int64_t *data, int64_t count)
{
    return to_host("to_i64", x, data, NN_I64, count);
}

nn_status nn_constant_to_f32(nn_tensor x, float *data, int64_t count)
{
    call c = call_begin(x.context, "constant_to_f32");
    node *subject = node_of(c.nn, add_alias(c.nn, &op_detach, nn_cast(x, NN_F32)));
    if (subject && shape_count(&subject->type.shape) != count)
        fail(c.nn, NN_ERROR_SHAPE, "%s does not have %lld elements",
             shape_text(subject->type.shape).text, (long long)count);
    else if (!data && count > 0)
        fail(c.nn, NN_ERROR_ARGUMENT, "the destination is NULL");
    else if (subject && evaluate_apart(c.nn, &subject, 1))
        download_computed(c.nn, subject, data);
    return call_end(c);
}

// A failure of the source fails the target too, since that is where the caller goes on.
nn_tensor nn_copy_to(nn_tensor x, nn_context *target)
{
    call c = call_begin(x.context, "copy_to");
    const node *subject = node_of(c.nn, x);
    tensor_type type = subject ? subject->type : (tensor_type){0};
    if (!target)
        fail(c.nn, NN_ERROR_ARGUMENT, "the target context is NULL");
    void *data = subject && is_usable(target) ? downloaded(c.nn, x, &type) : NULL;
    if (call_end(c) != NN_OK)
        nn_fail(target, nn_error_code(c.nn), c.nn ? c.nn->error.message : "copy_to: no tensor");
    if (!data)
        return invalid_tensor(target);
    nn_tensor copy = from_host("copy_to", target, data, type);
    heap_free(&c.nn->memory, data);
    return copy;
}
