// What a kernel's host code uses to turn a launch into parts. A part is a function of the work
// group's number, with its buffers and words. The scheduler orders parts by the memory that they
// touch, and packs them into dispatches.
//
// The dialect of the .kernel files is the C-like core of GLSL: conversions are written int(x) or
// vec4(x, y, z, w), and there are no pointers, `out` parameters or overloads. dialect.glsl,
// dialect.cl, storage.kernel and arithmetic.kernel hold its other words. A name with $ belongs to
// the part:
//
//   $NAME    is replaced by what the host defined under that name, before the preprocessor runs.
//   $name    if the host defined none, is made unique to the part.
//   $name(   likewise, and is a function that can reach the buffers, words and shared memory. It
//            has at least one parameter. Its definition starts in column 0; a call never does.
//
// Every part defines `void $run(int group)`. Its threads are numbered THREAD, below THREADS.
// docs/gpu-kernels.md explains all this from the start.
#ifndef GPU_CODEGEN_BUILDER_H
#define GPU_CODEGEN_BUILDER_H

#include "schedule.h"

// Failures stick to the builder, so none of these calls needs a check.
typedef struct gpu_builder gpu_builder;

static inline int64_t gpu_divide_up(int64_t count, int64_t size)
{
    return (count + size - 1) / size;
}

static inline int64_t gpu_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t gpu_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

// The size of each part, if `count` is cut evenly into as few parts as parts of `most` would take.
static inline int64_t gpu_even_share(int64_t count, int64_t most)
{
    return gpu_divide_up(count, gpu_divide_up(count, gpu_max(most, 1)));
}

// The least n for which 2^n >= count.
static inline int32_t gpu_log2_up(int64_t count)
{
    int32_t shift = 0;
    while (INT64_C(1) << shift < count)
        shift++;
    return shift;
}

// ---- Text and numbers ---------------------------------------------------------------------------

const gpu_traits *gpu_traits_of(const gpu_builder *builder);

// THREADS, unless gpu_set_threads says otherwise: a power of two, at least 32.
int32_t gpu_usual_threads(const gpu_traits *traits);
void gpu_set_threads(gpu_builder *builder, int32_t threads);

// For a part that manages a compute unit's registers and shared memory itself. It shares no
// dispatch.
void gpu_take_whole_unit(gpu_builder *builder);

// For a large part whose speed comes from loads in flight: a compute unit is to hold this many of
// its groups, and the compiler may use the registers that that leaves. Where the API can tell it
// so, the part shares no dispatch.
void gpu_expect_groups(gpu_builder *builder, int32_t groups);

// SHARED(i) and SHARED4(i / 4) are the same 32-bit words. The largest request counts.
void gpu_use_shared(gpu_builder *builder, int64_t words);

// Appends to the part's text. Names may be defined before or after; functions must come first.
void gpu_paste(gpu_builder *builder, const char *source);

// One operand or accumulator, for a source that serves several.
typedef struct gpu_item {
    const char *name; // NULL: the item is left out
    const char *type;
    const char *value;
    bool flag;
} gpu_item;

// Pastes the lines from each `#each` to its `#end` once for every item, with the item's position in
// place of <N>, and its fields in place of <NAME>, <TYPE>, <VALUE> and <FLAG>.
void gpu_paste_each(gpu_builder *builder, const char *source, const gpu_item *items, int32_t count);
// Pastes all of the source for one item.
void gpu_paste_for(gpu_builder *builder, const char *source, gpu_item item);
// For the generator of scalar programs and addresses. A kernel's text belongs in its .kernel file.
void gpu_print(gpu_builder *builder, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Fails the launch. The reason is static.
void gpu_refuse(gpu_builder *builder, nn_status status, const char *reason);
// Fails the launch if the number does not fit in an int, as do the functions below.
void gpu_check_size(gpu_builder *builder, int64_t size);

// Each defines $name.
void gpu_define(gpu_builder *builder, const char *name, const char *text);
void gpu_constant(gpu_builder *builder, const char *name, int64_t value); // compiled in
void gpu_argument(gpu_builder *builder, const char *name, int64_t value); // an int in the words
void gpu_real_argument(gpu_builder *builder, const char *name, float value);
// The launch's attribute with this position, or the run's scalar that stands for it; f32 or i32.
void gpu_attribute(gpu_builder *builder, const char *name, int32_t position, nn_dtype type);
// For a number that a model fixes, such as a window's size: compiled in, unless the device is
// software, where compiling costs more than it saves.
void gpu_setting(gpu_builder *builder, const char *name, int64_t value);
// Each defines $name as above, and $by_name, for quotient(n, $by_name) with n >= 0.
void gpu_divisor(gpu_builder *builder, const char *name, int64_t value);
void gpu_divisor_setting(gpu_builder *builder, const char *name, int64_t value);

bool gpu_is_defined(const gpu_builder *builder, const char *name);

// Ends the part, and starts an empty one. `operations` counts its arithmetic, roughly.
void gpu_finish_part(gpu_builder *builder, const char *name, int64_t groups, double operations);

// ---- Memory -------------------------------------------------------------------------------------

// The register type that holds a dtype: float, double, int, long or bool.
const char *gpu_type_name(nn_dtype dtype);

static inline nn_dtype gpu_register_type(nn_dtype dtype)
{
    return nn_dtype_info_of(dtype)->in_register;
}

// The suffix of storage.kernel's macros for the dtype: f32, bf16 and so on.
static inline const char *gpu_dtype_name(nn_dtype dtype)
{
    return nn_dtype_info_of(dtype)->name;
}

static inline int32_t gpu_dtype_bytes(nn_dtype dtype)
{
    return nn_dtype_info_of(dtype)->bytes;
}

int64_t gpu_element_count(const nn_view *view);

// Each defines a function of an element's distance `at` from the view's offset.
typedef enum gpu_access {
    GPU_LOAD = 1,   // TYPE $load_NAME(int at), converted to the register type
    GPU_STORE = 2,  // void $store_NAME(int at, TYPE value), which rounds to the dtype
    GPU_LOAD4 = 4,  // vec4 $load4_NAME(int at), for f32, bf16 and f16; see gpu_is_aligned
    GPU_STORE4 = 8, // void $store4_NAME(int at, vec4 value), likewise
    GPU_RAW = 16    // for ELEMENT($NAME_buffer, uvec4, i), with $NAME_offset in elements
} gpu_access;

void gpu_operand(gpu_builder *builder, const char *name, const nn_view *view, unsigned accesses);

// Whether the view splits along `axis` into runs of `width` neighbours, each aligned to its size.
bool gpu_is_aligned(const nn_view *view, int32_t axis, int32_t width);

// A dense vector in the launch's workspace, `first_byte` (a multiple of 16) from its start.
nn_view gpu_scratch(const nn_launch *launch, nn_dtype dtype, int64_t first_byte, int64_t count);

// The same memory as a dense array of these sizes.
nn_view gpu_dense(nn_view view, int32_t rank, const int64_t *sizes);

// A kernel sees a domain through a few indices. Each counts through some axes, in row-major order.
typedef struct gpu_indexing {
    int32_t count;
    nn_axes indices[3];
} gpu_indexing;

nn_axes gpu_axis_range(int32_t first, int32_t end);
nn_axes gpu_other_axes(int32_t rank, int32_t axis);
int64_t gpu_index_size(const int64_t *sizes, nn_axes index);

// Defines `int $name(int index0, ...)`: that element's distance from the view's offset.
void gpu_address(gpu_builder *builder, const char *name, const nn_view *view,
                 gpu_indexing indexing);

// Defines $report_fault(index, int bound), where the index is an int or a long, as `dtype` says.
void gpu_use_faults(gpu_builder *builder, nn_dtype dtype);

// Pastes lanes.kernel, which takes the first THREADS words of shared memory.
void gpu_use_lanes(gpu_builder *builder);

// ---- Scalar programs ----------------------------------------------------------------------------

// A program becomes the function $name(int index0, ..., PARAMETERS).
typedef struct gpu_program_form {
    const char *name;
    gpu_indexing indexing;
    bool vectorized;        // it does four neighbours along the last index; see gpu_can_vectorize
    nn_axes copies;         // none, or one short axis that no index has, all of which it does
    const char *parameters; // such as "float result0", or "vec4 result0"; NULL for none
    const char *returns;    // NULL, or a struct whose field valueN gets what is yielded to N
    // Only where the language has pointers. In place of `parameters` it takes a `$staged *`, and is
    // called twice: with its field `fetching` set, it only starts its vector loads into that; then
    // it does the rest, with the field `result` as result 0.
    bool staged;
} gpu_program_form;

bool gpu_can_vectorize(const nn_program *program, nn_axes last_index);
void gpu_program(gpu_builder *builder, const nn_program *program, gpu_program_form form);

#endif
