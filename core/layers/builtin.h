// The table row that defines a built-in layer, and what such layers share.
#ifndef LAYERS_BUILTIN_H
#define LAYERS_BUILTIN_H

#include "base/options.h"
#include "layers/layer.h"

#include <nngrad/layers.h>
#include <nngrad/ops.h>

#include <math.h>

typedef enum field_type { FIELD_INT64, FIELD_INT32, FIELD_REAL, FIELD_BOOL } field_type;

// A setting's place in a config struct, and the values that it may have. Names go into files.
typedef struct field {
    const char *name;
    size_t offset;
    field_type type;
    double low;
    double high;
} field;

#define FIELD_TYPE_OF(member)                                                                      \
    _Generic(member, int64_t                                                                       \
             : FIELD_INT64, double                                                                 \
             : FIELD_REAL, bool                                                                    \
             : FIELD_BOOL, default                                                                 \
             : FIELD_INT32)
#define FIELD(name, config, member, low, high)                                                     \
    {                                                                                              \
        name, offsetof(config, member), FIELD_TYPE_OF(((config *)0)->member), low, high            \
    }

// Sizes stay so far below overflow that a layer may add a few, or multiply two.
#define LARGEST_SIZE 2147483647.0
#define SIZE_FIELD(name, config, member, low) FIELD(name, config, member, low, LARGEST_SIZE)
#define BOOL_FIELD(name, config, member) FIELD(name, config, member, 0, 1)
#define SHAPE_FIELDS(config, low)                                                                  \
    FIELD("rank", config, shape.rank, 0, NN_MAX_RANK),                                             \
        SIZE_FIELD("size0", config, shape.sizes[0], low),                                          \
        SIZE_FIELD("size1", config, shape.sizes[1], low),                                          \
        SIZE_FIELD("size2", config, shape.sizes[2], low),                                          \
        SIZE_FIELD("size3", config, shape.sizes[3], low),                                          \
        SIZE_FIELD("size4", config, shape.sizes[4], low),                                          \
        SIZE_FIELD("size5", config, shape.sizes[5], low),                                          \
        SIZE_FIELD("size6", config, shape.sizes[6], low),                                          \
        SIZE_FIELD("size7", config, shape.sizes[7], low)

struct layer_kind {
    const char *name;
    nn_forward_function forward;
    // Checks what the fields' ranges cannot, and adds the variables and children. May be NULL.
    void (*fill)(nn_layer *self);
    const void *defaults; // a config struct, or NULL for a layer with no settings
    size_t config_bytes;
    const field *fields;
    int32_t field_count;
    // NULL-terminated; NULL for a single one. Only the first input is required.
    const char *const *inputs;
    const char *const *outputs;
    const void *variant; // tells apart the kinds that share their functions
};

// The part of a layer_kind that describes its settings.
#define CONFIG(default_config, field_table)                                                        \
    .defaults = &(default_config), .config_bytes = sizeof(default_config),                         \
    .fields = (field_table), .field_count = COUNT_OF(field_table)

// Each file's kinds, up to one with no name.
extern const layer_kind activation_kinds[], attention_kinds[], convolution_kinds[], linear_kinds[],
    norm_kinds[], pooling_kinds[], recurrent_kinds[], volume_kinds[];
extern const layer_kind sequential_kind, residual_kind, lora_kind, blocks_kind, bag_kind;

// A complete layer, or one without its variables and children. The config is copied.
nn_layer *builtin_create(nn_context *nn, const layer_kind *kind, const void *config);
nn_layer *builtin_shell(nn_context *nn, const layer_kind *kind, const void *config);

// Adopts a layer that was made for this purpose, or destroys it.
void add_child(nn_layer *layer, const char *name, nn_layer *child);

bool has_default_value(const nn_layer *layer, int32_t setting);

// The shape with zeros past its rank, so that equal layers have equal settings.
nn_shape tidy_shape(nn_shape shape);

// Adds an f32 parameter that is uniform in ±1/sqrt(fan).
void add_uniform(nn_layer *layer, const char *name, nn_shape shape, double fan);

// Adds a convolution's "weight", and a "bias" of this shape unless that is NULL.
void add_conv_variables(nn_layer *layer, int64_t inputs, int64_t outputs, int64_t groups,
                        bool is_transposed, nn_shape window, const nn_shape *bias);

// nn_weight, or NN_NO_TENSOR if the layer has no such variable.
nn_tensor optional_weight(nn_layer *layer, int32_t index);

// nn_affine, for a weight that may be held in other 16 bits than the product's dtype.
nn_tensor widened_affine(nn_tensor x, nn_tensor weight, nn_tensor bias);

// x times the transpose of the layer's weight, plus the bias. It never builds an adapted weight.
nn_tensor project(nn_layer *layer, nn_tensor x, int32_t weight, nn_tensor bias);

// nn_embedding of the layer's weight. It unpacks only those rows of a quantised one.
nn_tensor weight_rows(nn_layer *layer, int32_t weight, nn_tensor indices);

// ---- companions.c

// The index of the variable that a companion of this name and kind belongs to, or -1.
int32_t accompanied_variable(const nn_layer *layer, const char *name, const layer_kind *kind);
nn_layer *companion_of(const nn_layer *layer, int32_t index, const layer_kind *kind); // or NULL

// As add_child. False if the context has failed.
bool add_companion(nn_layer *layer, int32_t index, nn_layer *companion);

#endif
