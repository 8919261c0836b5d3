// Parts, and the state of the builder that makes them. Only the code generator looks in here.
//
// A part's text can be placed anywhere in a dispatch: @wN stands for its word N, @bN for its
// binding N, and @p for the suffix that makes its names unique.
#ifndef GPU_CODEGEN_PART_H
#define GPU_CODEGEN_PART_H

#include "codegen/builder.h"

#define MAX_DEFINITIONS 160
#define NAME_BUCKETS 256
#define MAX_VIEWS 24
#define MAX_INSTRUCTIONS 256
#define WORK_WORD 0 // in every part: the dispatch's group at which the part's group 0 lies

// The types through which a buffer is reached. GLSL needs a declaration for each.
enum { AS_UINT = 1, AS_UVEC2 = 2, AS_UVEC4 = 4, AS_UCHAR = 8, AS_USHORT = 16 };

typedef struct gpu_binding {
    int32_t slot;
    bool writes;
    bool shifted; // moved by a scalar, so it may lie anywhere in the buffer
    unsigned types;
    int64_t first_byte;
    int64_t end_byte;
} gpu_binding;

typedef struct gpu_part {
    const char *name;
    int32_t launch;
    int32_t level; // parts of one level are independent
    int32_t threads;
    int32_t shared_words;
    bool shuffles;
    bool whole_unit;
    int32_t unit_groups; // 0 unless gpu_expect_groups says
    int64_t groups;
    double duration;
    char *text;
    size_t text_length;
    int32_t binding_count;
    int32_t word_count;
    int32_t patch_count;
    gpu_binding *bindings;
    uint32_t *words;
    gpu_patch *patches;
} gpu_part;

typedef struct gpu_definition {
    char name[32];
    gpu_phrase value;
    uint8_t name_length;
    uint8_t value_length;
    uint8_t earlier; // what its bucket held before
} gpu_definition;

struct gpu_builder {
    const gpu_traits *traits;
    const nn_launch *launch;
    nn_status status;
    const char *failure;
    int32_t scalar_words; // kept free for the launch's scalars, which cannot be compiled in

    gpu_part part; // in the making; its arrays are those below
    gpu_text text;
    gpu_binding bindings[GPU_MAX_BUFFERS];
    uint32_t words[GPU_MAX_WORDS];
    gpu_patch patches[GPU_MAX_WORDS];
    int32_t definition_count;
    gpu_definition definitions[MAX_DEFINITIONS];
    uint8_t buckets[NAME_BUCKETS]; // by a name's hash: the latest definition, counted from 1; or 0
    gpu_text expanded;             // scratch

    gpu_part *parts; // finished
    int32_t part_count;
    int32_t part_capacity;
};

gpu_builder *gpu_builder_create(const gpu_traits *traits);
void gpu_builder_destroy(gpu_builder *builder);
void gpu_begin_launch(gpu_builder *builder, const nn_plan *plan, int32_t position);

// Expressions of type int, for a number in the words, and for the two that divide by one.
gpu_phrase gpu_word(gpu_builder *builder, int64_t value);
gpu_phrase gpu_reciprocal(gpu_builder *builder, int64_t divisor);
// Expressions of a register type, for a number in the words, and for a run's scalar.
gpu_phrase gpu_number(gpu_builder *builder, nn_dtype type, nn_number number);
gpu_phrase gpu_scalar(gpu_builder *builder, nn_dtype type, int32_t scalar);
// Writes a number as one word or two, and returns how many.
int32_t gpu_encode(nn_dtype type, nn_number number, uint32_t *words);

// Binds a view's buffer for these gpu_access flags, and returns the binding's number.
int32_t gpu_bind(gpu_builder *builder, const nn_view *view, unsigned accesses);
int32_t gpu_bind_faults(gpu_builder *builder, bool writes);
// Bit (1 << dtype) for each that the device can hold.
uint32_t gpu_dtypes(const gpu_traits *traits);

// The axes of an indexing that are left once neighbours are joined wherever all views allow it.
typedef struct gpu_coordinates {
    int32_t count;
    struct {
        int32_t index;
        int32_t axis; // the innermost of those joined, which has the stride
        int64_t size;
    } at[NN_MAX_RANK];
} gpu_coordinates;

gpu_coordinates gpu_join_axes(const int64_t *sizes, const nn_view *const *views, int32_t view_count,
                              gpu_indexing indexing);
// Prints "int index0, ...".
void gpu_print_indices(gpu_builder *builder, gpu_indexing indexing);
// Prints statements that turn the indices into `coordinate0` and so on.
void gpu_print_coordinates(gpu_builder *builder, const gpu_coordinates *coordinates);
// Prints " + coordinate0 * stride + ...", in i32 or i64.
void gpu_print_strides(gpu_builder *builder, const gpu_coordinates *coordinates,
                       const nn_view *view, nn_dtype type);

// Gives each part the first level after the earlier parts that it conflicts with.
void gpu_assign_levels(const nn_plan *plan, gpu_part *parts, int32_t count);

// Parts that share a dispatch, and where each one's bindings and words lie in it.
typedef struct gpu_bundle {
    int32_t part_count;
    int32_t binding_count;
    int32_t word_count;
    const gpu_part *parts[GPU_MAX_PARTS];
    int32_t first_words[GPU_MAX_PARTS];
    uint8_t places[GPU_MAX_PARTS][GPU_MAX_BUFFERS];
    gpu_binding bindings[GPU_MAX_BUFFERS];
} gpu_bundle;

// The whole source of a bundle's dispatch. Its text is NULL if memory ran out.
gpu_source gpu_write_source(const gpu_traits *traits, const gpu_bundle *bundle);

#endif
