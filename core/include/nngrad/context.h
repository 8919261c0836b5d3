// Contexts: a device, everything made on it, and the first error.
#ifndef NNGRAD_CONTEXT_H
#define NNGRAD_CONTEXT_H

#include <nngrad/types.h>

#ifdef __cplusplus
extern "C" {
#endif

// A context is used by one thread at a time. Contexts share nothing.
typedef struct nn_context nn_context;

// With mixed precision, matrix products, convolutions and attention round their f32 operands to 16
// bits, sum in f32, and give 16-bit results. Parameters, their gradients, the statistics of norms,
// losses, the steps of recurrent layers and custom ops stay f32.
typedef enum nn_precision {
    NN_PRECISION_FP32 = 0,
    NN_PRECISION_BF16 = 1,
    NN_PRECISION_F16 = 2, // an optimizer that is made under it starts with dynamic loss scaling
    // Every tensor stays f32, but a device may round the factors of those same products to 11
    // significant bits. Gradients follow the op that they come from.
    NN_PRECISION_TF32 = 3
} nn_precision;

// Every option struct starts with its size. Fill it with its init function, passing `sizeof`, and
// then change what you need. A NULL pointer in place of the struct means all defaults.
typedef struct nn_context_options {
    size_t size;
    // "cpu", "vulkan:1", "opencl,cpu", "auto", or the path of a plugin file. NULL: NN_BACKEND.
    const char *backend;
    int32_t threads; // of the CPU backend. 0: NN_THREADS, or every core that the process may use
    nn_pinning pinning;
    nn_precision precision;
    int64_t memory_limit;        // bytes of device memory. 0: NN_MEMORY_LIMIT, or all there is
    uint64_t seed;               // of the random numbers; default 0
    const char *cache_directory; // for compiled kernels. NULL: NN_CACHE_DIR, or the user's cache
    nn_log_function log;         // gets messages up to the level in NN_LOG (default: warning)
    void *log_user;
    // Replaces realloc and free (bytes = 0) for the core's host memory.
    void *(*reallocate)(void *user, void *block, size_t bytes);
    void *reallocate_user;
    // For finding a fault in a backend. All but the last are true by default.
    bool fuse;             // false: a kernel for each op, and no rewrites
    bool fast_kernels;     // false: only the eight primitives
    bool fast_functions;   // false: none of the optional instructions
    bool separate_buffers; // true: no arena, so that a memory checker sees each temporary's bounds
} nn_context_options;

NN_API void nn_context_options_init(nn_context_options *options, size_t size);

// Never returns NULL: a context that could not be made is a failed context, and says why.
NN_API nn_context *nn_context_create(const nn_context_options *options);

// Frees the context, and every tensor, layer, optimizer and compiled step made on it.
NN_API void nn_context_destroy(nn_context *nn);

// The library's version, such as "0.1.0".
NN_API const char *nn_version(void);

// Changes the precision of the ops that are built from now on, as for a part that needs f32.
NN_API nn_status nn_set_precision(nn_context *nn, nn_precision precision);
NN_API nn_precision nn_context_precision(nn_context *nn);

// ---- Errors -------------------------------------------------------------------------------------

// The first failure sticks. From then on calls that free still work, and the others return an
// invalid handle, NULL, NaN or the error's code.
NN_API bool nn_failed(const nn_context *nn);
NN_API nn_status nn_error_code(const nn_context *nn);

// Names the op, the values and the cause; "" if nothing failed. Valid until nn_clear_error.
NN_API const char *nn_error_message(const nn_context *nn);

// Makes the context usable again, with earlier handles and variables intact. Does nothing if the
// device was lost or never opened. Kept tensors and outputs of compiled steps that were computed
// from indices in the run that met a bad one, or between that and its report, are errors to use.
NN_API void nn_clear_error(nn_context *nn);

// Fails the context from a layer, op or reader of your own. Returns the context's code, which is
// an earlier one if it had failed already.
NN_API nn_status nn_fail(nn_context *nn, nn_status code, const char *message);

// Stops the running work soon, or else the next, with NN_ERROR_INTERRUPTED. No variable is left
// half updated. This alone may be called from another thread, or from a signal handler.
NN_API void nn_interrupt(nn_context *nn);

// Takes back an interrupt that has stopped nothing yet, and says whether there was one.
NN_API bool nn_withdraw_interrupt(nn_context *nn);

// ---- The device ---------------------------------------------------------------------------------

// Such as "vulkan:0", and the device's own name. Both are "" if none was opened. Only
// nn_suit_device changes them.
NN_API const char *nn_context_device_id(const nn_context *nn);
NN_API const char *nn_context_device_name(const nn_context *nn);
NN_API nn_device_kind nn_context_device_kind(const nn_context *nn);

// A JSON object from the plugin about the open device, valid until the next call on the context.
NN_API const char *nn_context_device_details(nn_context *nn);

NN_API bool nn_supports_dtype(const nn_context *nn, nn_dtype dtype);

// Whether the plugin registers a kernel of this name. It may still decline some shapes.
NN_API bool nn_has_kernel(const nn_context *nn, const char *name);

// Computes what is pending, waits for the device, and reports a bad index if it met one.
NN_API nn_status nn_synchronize(nn_context *nn);

// ---- Measuring ----------------------------------------------------------------------------------

// Totals since the context was made, except where a field says "now".
typedef struct nn_counters {
    size_t size;
    int64_t plans;    // plans built
    int64_t traces;   // traces of compiled steps
    int64_t runs;     // plans run
    int64_t launches; // kernels run
    int64_t nodes;    // graph nodes alive now
    int64_t host_allocations;
    int64_t device_allocations;
    int64_t device_bytes; // held now, arena and spare buffers included
    int64_t peak_device_bytes;
    int64_t uploads;
    int64_t upload_bytes;
    int64_t downloads;
    int64_t download_bytes;
} nn_counters;

NN_API void nn_get_counters(const nn_context *nn, nn_counters *counters, size_t size);

// One launch of a profiled run. The strings last for the call.
typedef struct nn_kernel_time {
    size_t size;
    int32_t position; // in its plan
    int32_t stage;
    const char *kernel;
    const char *description; // shapes, and what is fused
    double seconds;
    double flops; // of products and convolutions; 0 for other kernels
    double bytes; // read and written, counting each element once
} nn_kernel_time;

typedef void (*nn_profile_function)(void *user, const nn_kernel_time *time);

// From now on times every launch, which slows runs down, and reports it. NULL stops that.
NN_API void nn_profile(nn_context *nn, nn_profile_function report, void *user);

#ifdef __cplusplus
}
#endif

#endif
