// Plain types that programs and plugins share: status codes, dtypes, shapes, devices.
#ifndef NNGRAD_TYPES_H
#define NNGRAD_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define NN_API __attribute__((visibility("default")))
#define NN_INLINE_ static inline __attribute__((unused))
#else
#define NN_API
#define NN_INLINE_ static inline
#endif

#define NN_MAX_RANK 8

// What a call returns, and what a failed context remembers. Zero is success.
typedef enum nn_status {
    NN_OK = 0,
    NN_ERROR_ARGUMENT = 1,    // a value, option or axis that makes no sense
    NN_ERROR_SHAPE = 2,       // shapes that do not fit together
    NN_ERROR_DTYPE = 3,       // a dtype that the op does not take
    NN_ERROR_HANDLE = 4,      // a freed tensor, or one of another context
    NN_ERROR_INDEX = 5,       // an index out of range, found at run time
    NN_ERROR_MEMORY = 6,      // host or device memory, or the memory limit
    NN_ERROR_BACKEND = 7,     // no such backend, or its driver failed
    NN_ERROR_UNSUPPORTED = 8, // beyond what the device or the library can do
    NN_ERROR_STATE = 9,       // a call at the wrong time, such as a read during a trace
    NN_ERROR_INTERRUPTED = 10,
    NN_ERROR_DEVICE_LOST = 11, // the only error that nn_clear_error cannot clear
    NN_ERROR_FILE = 12,        // a file could not be opened, read or written
    NN_ERROR_FORMAT = 13,      // a file's content is wrong
    NN_ERROR_MATRIX = 14       // singular or not positive definite, found at run time
} nn_status;

// Element types. A bool takes one byte, 0 or 1.
typedef enum nn_dtype {
    NN_F32 = 0,
    NN_F64 = 1,
    NN_BF16 = 2,
    NN_F16 = 3,
    NN_I64 = 4,
    NN_I32 = 5,
    NN_U8 = 6,
    NN_BOOL = 7
} nn_dtype;

typedef enum nn_dtype_kind {
    NN_KIND_BOOL = 0,
    NN_KIND_UNSIGNED = 1,
    NN_KIND_SIGNED = 2, // in two's complement
    NN_KIND_FLOAT = 3   // laid out as in IEEE 754: a sign, an exponent and a fraction
} nn_dtype_kind;

// All that the library, its plugins and its file formats know about a dtype.
typedef struct nn_dtype_info {
    const char *name;
    nn_dtype_kind kind;
    int32_t bytes;
    int32_t digits;       // bits of the magnitude; of a float, the fraction's and the leading one
    int32_t max_exponent; // every number is below 2 to this power
    nn_dtype in_register; // the type that a scalar program holds it in
    const char *safetensors, *numpy; // its name in those files; "" if it has none
    int32_t onnx, dlpack;            // its TensorProto.DataType and its DLDataTypeCode
} nn_dtype_info;

// The one list of dtypes, in the enum's order: each dtype, and then its nn_dtype_info.
// clang-format off
#define NN_DTYPES(ROW)                                                                             \
    ROW(NN_F32,  "f32",  NN_KIND_FLOAT,    4, 24,  128, NN_F32,  "F32",  "f4",  1, 2)              \
    ROW(NN_F64,  "f64",  NN_KIND_FLOAT,    8, 53, 1024, NN_F64,  "F64",  "f8", 11, 2)              \
    ROW(NN_BF16, "bf16", NN_KIND_FLOAT,    2,  8,  128, NN_F32,  "BF16", "",   16, 4)              \
    ROW(NN_F16,  "f16",  NN_KIND_FLOAT,    2, 11,   16, NN_F32,  "F16",  "f2", 10, 2)              \
    ROW(NN_I64,  "i64",  NN_KIND_SIGNED,   8, 63,   63, NN_I64,  "I64",  "i8",  7, 0)              \
    ROW(NN_I32,  "i32",  NN_KIND_SIGNED,   4, 31,   31, NN_I32,  "I32",  "i4",  6, 0)              \
    ROW(NN_U8,   "u8",   NN_KIND_UNSIGNED, 1,  8,    8, NN_I32,  "U8",   "u1",  2, 1)              \
    ROW(NN_BOOL, "bool", NN_KIND_BOOL,     1,  1,    1, NN_BOOL, "BOOL", "b1",  9, 6)
// clang-format on

#define NN_DTYPE_ONE_(...) +1 // NOLINT(bugprone-macro-parentheses): a term of a sum
#define NN_DTYPE_INFO_(dtype, ...) {__VA_ARGS__},

enum { NN_DTYPE_COUNT = 0 NN_DTYPES(NN_DTYPE_ONE_) };

// These four are inline, so that plugins have them too. Each needs a valid dtype.
NN_INLINE_ const nn_dtype_info *nn_dtype_info_of(nn_dtype dtype)
{
    static const nn_dtype_info table[] = {NN_DTYPES(NN_DTYPE_INFO_)};
    return &table[dtype];
}

// A dtype holds every integer from its lowest to its highest. A float holds only some beyond.
NN_INLINE_ int64_t nn_dtype_highest(nn_dtype dtype)
{
    const nn_dtype_info *info = nn_dtype_info_of(dtype);
    return (INT64_MAX >> (63 - info->digits)) + (info->kind == NN_KIND_FLOAT);
}

NN_INLINE_ int64_t nn_dtype_lowest(nn_dtype dtype)
{
    nn_dtype_kind kind = nn_dtype_info_of(dtype)->kind;
    return kind < NN_KIND_SIGNED ? 0 : -nn_dtype_highest(dtype) - (kind == NN_KIND_SIGNED);
}

// What a dtype that is no float keeps of an integer: the low bits, or for bool whether any is set.
NN_INLINE_ int64_t nn_dtype_wrap(nn_dtype dtype, int64_t integer)
{
    uint64_t lowest = (uint64_t)nn_dtype_lowest(dtype);
    uint64_t mask = (uint64_t)nn_dtype_highest(dtype) - lowest;
    return dtype == NN_BOOL ? integer != 0 : (int64_t)(((integer - lowest) & mask) + lowest);
}

// The sizes of a tensor, outermost first. Sizes past the rank are ignored.
typedef struct nn_shape {
    int32_t rank;
    int64_t sizes[NN_MAX_RANK];
} nn_shape;

// A list of axes. A negative axis counts from the end. A count of -1 means every axis.
typedef struct nn_axes {
    int32_t count;
    int32_t axes[NN_MAX_RANK];
} nn_axes;

// NN_SHAPE(128, 784) and NN_AXES(0, -1) spell these structs in place.
#ifdef __cplusplus
extern "C++" {
template <typename... Size> constexpr nn_shape nn_shape_literal(Size... sizes)
{
    return nn_shape{sizeof...(sizes), {static_cast<int64_t>(sizes)...}};
}
template <typename... Axis> constexpr nn_axes nn_axes_literal(Axis... axes)
{
    return nn_axes{sizeof...(axes), {static_cast<int32_t>(axes)...}};
}
}
#define NN_SHAPE(...) nn_shape_literal(__VA_ARGS__)
#define NN_AXES(...) nn_axes_literal(__VA_ARGS__)
#define NN_SCALAR_SHAPE (nn_shape{0, {0}})
#define NN_ALL_AXES (nn_axes{-1, {0}})
#else
#define NN_COUNT_(...) ((int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)))
#define NN_SHAPE(...) ((nn_shape){NN_COUNT_(__VA_ARGS__), {__VA_ARGS__}})
#define NN_AXES(...) ((nn_axes){NN_COUNT_(__VA_ARGS__), {__VA_ARGS__}})
#define NN_SCALAR_SHAPE ((nn_shape){0, {0}})
#define NN_ALL_AXES ((nn_axes){-1, {0}})
#endif

typedef enum nn_device_kind {
    NN_DEVICE_CPU = 0,
    NN_DEVICE_GPU = 1,
    NN_DEVICE_SOFTWARE = 2 // a GPU API that runs on the CPU; never chosen unless named
} nn_device_kind;

typedef enum nn_pinning {
    NN_PIN_AUTO = 0, // one worker a core, if the pool is alone and covers the process's CPU mask
    NN_PIN_ALWAYS = 1,
    NN_PIN_NEVER = 2
} nn_pinning;

typedef enum nn_log_level {
    NN_LOG_NONE = 0,
    NN_LOG_WARNING = 1,
    NN_LOG_INFO = 2,
    NN_LOG_DEBUG = 3
} nn_log_level;

typedef void (*nn_log_function)(void *user, nn_log_level level, const char *message);

#endif
