// Turns a plan into dispatches. This is all that the runtime knows of the kernels.
//
// A dispatch's source is complete, in the language of the traits' dialect. It runs as a line of
// `groups` work groups of `threads` threads, and takes its buffers and one block of 32-bit words:
//
//   GLSL      entry `main`. Set 0: binding 0 is the words, as a uniform block; binding 1 + i is
//             the whole of buffer i, as a storage buffer.
//   OpenCL C  entry `run`. Argument i is buffer i; the last is the words, as a struct by value.
//
// One buffer may be bound several times.
#ifndef GPU_SCHEDULE_H
#define GPU_SCHEDULE_H

#include "text.h"

#include <nngrad/plugin.h>

#define GPU_MAX_BUFFERS 64 // bound to one dispatch
#define GPU_MAX_WORDS 1024 // in one dispatch's block
#define GPU_MAX_PARTS 24   // launches that share one dispatch
#define GPU_MAX_WAYS 24    // to solve one problem, among which tuning chooses
#define GPU_FAULT_SLOT (-2)

// What matrix units multiply at once: [rows, depth] by [depth, columns]. Powers of two, from 8 on.
typedef struct gpu_fragment {
    int32_t rows;
    int32_t columns;
    int32_t depth;
} gpu_fragment;

// What the kernels need to know of a device.
typedef struct gpu_traits {
    const char *dialect;   // the API's definitions, which open every source
    int32_t compute_units; // multiprocessors; a guess where the API does not tell
    int32_t max_threads;   // in a work group; >= 32
    int32_t shared_bytes;  // of a work group; >= 16384
    int32_t max_buffers;   // bound to a dispatch; 4 to GPU_MAX_BUFFERS
    int32_t max_words;     // in a block, next to max_buffers buffers; 192 to GPU_MAX_WORDS
    int32_t subgroup_size; // if certain, and its lanes are neighbours that can shuffle; else 0
    int32_t registers;     // that a thread can have, of 32 bits; 0 if the API does not tell
    int64_t max_groups;    // in a dispatch
    int64_t max_buffer_bytes;
    bool software; // runs on the CPU
    bool roomy;    // a unit stays busy with groups that take all shared_bytes and 255 registers
    bool f64;      // arithmetic in that type
    bool i64;      // likewise
    bool narrow_storage;    // buffers can be written by the byte and by 16 bits
    bool math_library;      // the language has C's mathematical functions, and they are accurate
    bool rounds_correctly;  // in f32 division and square roots
    bool faithful;          // fma() rounds once and exp() keeps a NaN, unlike some in Vulkan
    bool shortcuts;         // the dialect may use its ways for NVIDIA, such as conversions
    bool strong_matrices;   // its matrix units do ten times the arithmetic of the others, or more
    bool guesses_layout;    // no specification backs register_dialect, so it needs its check
    bool budgets_registers; // the API heeds a source's UNIT_GROUPS; see gpu_expect_groups
    uint32_t matrix_dtypes; // bit (1 << dtype): subgroups multiply fragments, summing in f32
    gpu_fragment fragment;
    int32_t forced_tile; // from 1: products take this one of their tiles where they can; or 0
    const char *matrix_dialect;   // the API's way to them; see kernels/matrices.h
    const char *register_dialect; // more words, if it is known which lane holds what; or NULL
    const struct gpu_product_engine *product_engine;     // or NULL; see kernels/engine.h
    const struct gpu_attention_engine *attention_engine; // or NULL; see kernels/attention.h
    struct gpu_tuner *tuner;                             // the runtime's
    // How many times longer work takes than the kernels guess: in f32, and in f64. 0 if unmeasured.
    double slowness[2];
} gpu_traits;

// The buffer that GPU_FAULT_SLOT stands for. It starts as zeros.
typedef struct gpu_fault_record {
    uint32_t found;
    int32_t tag;
    int64_t index;
    int64_t bound;
} gpu_fault_record;

// A run's scalar goes to this word as `dtype`: f32, i32 or bool, or f64 or i64 in two words.
typedef struct gpu_patch {
    int32_t word;
    int32_t scalar;
    nn_dtype dtype;
} gpu_patch;

typedef struct gpu_dispatch {
    int32_t source; // position in the schedule's sources
    uint32_t groups;
    bool barrier;    // needs every earlier dispatch to be complete
    bool f64;        // computes in that type
    double duration; // in seconds, on the slow side: the kernels' guess times the traits' slowness
    int32_t launch_count;
    int32_t launches[GPU_MAX_PARTS]; // those of the plan that it works for
    int32_t buffer_count;
    int32_t word_count; // a positive multiple of 4
    int32_t patch_count;
    int32_t *slots;
    uint32_t *words;
    gpu_patch *patches;
} gpu_dispatch;

typedef struct gpu_source {
    char *text;
    const char *name; // for messages; static
    int32_t threads;
    int32_t buffer_count;
    bool full_subgroups; // relies on the traits' subgroup size
    bool sets_registers; // itself, so that its threads fit, whatever the driver supposes
} gpu_source;

typedef struct gpu_schedule {
    int32_t source_count; // no two are equal
    int32_t dispatch_count;
    int32_t first_commit; // the first dispatch that may overwrite a variable
    gpu_source *sources;
    gpu_dispatch *dispatches;
} gpu_schedule;

// On failure tells the host why, and leaves nothing to free.
nn_status gpu_schedule_build(const nn_host *host, const gpu_traits *traits, const nn_plan *plan,
                             gpu_schedule *schedule);
void gpu_schedule_free(gpu_schedule *schedule);

// Writes a run's scalars into the dispatch's words. Returns whether any word changed.
bool gpu_dispatch_patch(gpu_dispatch *dispatch, const nn_number *scalars);

// The plugin's kernels, and what they can do on a device.
const nn_kernel *const *gpu_kernels(int32_t *count);
const nn_kernel *gpu_kernel_of(const nn_launch *launch);
void gpu_lower_limits(const gpu_traits *traits, nn_limits *limits);
bool gpu_has_instruction(const gpu_traits *traits, nn_opcode opcode, nn_dtype type);

// Call it for each shape that the matrix units have for `dtypes`, once the subgroup size is set.
// The traits keep the one that suits the kernels best.
void gpu_offer_fragment(gpu_traits *traits, gpu_fragment shape, uint32_t dtypes);

// The runtime defines this, for the kernels' `supports` and `workspace`.
const gpu_traits *gpu_queue_traits(const nn_queue *queue);

// The runtime defines these too. A kernel that knows several ways to solve a problem lists them,
// best guess first, and takes the one that is chosen: the first, unless the device is tuned. A
// launch may pose one problem, which must not depend on slots or offsets. No name has a tab or
// a line end.
bool gpu_is_tuned(const gpu_traits *traits);
int32_t gpu_choose(const gpu_traits *traits, const gpu_phrase *problem, const gpu_phrase *ways,
                   int32_t count);

#endif
