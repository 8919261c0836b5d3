// Prints what a model's file holds.
#include "nnrun/describe.h"

#include "nnrun/raw.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

static void print_text(const char *text)
{
    for (; *text; text++)
        putchar(iscntrl((unsigned char)*text) ? '?' : *text);
}

static void print_shape(nn_shape shape)
{
    printf("[%s", shape.rank < 0 ? "..." : "");
    for (int32_t axis = 0; axis < shape.rank; axis++)
        printf(shape.sizes[axis] < 0 ? "%s?" : "%s%" PRId64, axis ? ", " : "", shape.sizes[axis]);
    printf("]");
}

static void print_entry(const char *name, nn_dtype dtype, nn_shape shape)
{
    printf("  ");
    print_text(name);
    printf("  %s ", nn_dtype_name(dtype));
    print_shape(shape);
    printf("\n");
}

static void describe_roles(nn_layer *network)
{
    printf("roles (nntrain changes them with --train and --freeze):\n");
    for (int32_t i = 0; i < nn_onnx_tensor_count(network); i++) {
        printf("  ");
        print_text(nn_onnx_tensor_name(network, i));
        printf("  ");
        print_shape(nn_onnx_tensor_shape(network, i));
        printf("  %s: ", nn_onnx_role_name(nn_onnx_tensor_role(network, i)));
        print_text(nn_onnx_tensor_reason(network, i));
        printf("\n");
    }
}

static void describe_graph(nn_layer *network)
{
    printf("inputs:\n");
    for (int32_t i = 0; i < nn_layer_input_count(network); i++)
        print_entry(nn_layer_input_name(network, i), nn_onnx_input_dtype(network, i),
                    nn_onnx_input_shape(network, i));
    printf("outputs:\n");
    for (int32_t i = 0; i < nn_layer_output_count(network); i++)
        print_entry(nn_layer_output_name(network, i), nn_onnx_output_dtype(network, i),
                    nn_onnx_output_shape(network, i));
}

void describe_file(nn_context *nn, const char *path)
{
    nn_model *model = nn_model_load(nn, path);
    if (nn_error_code(nn) == NN_ERROR_FORMAT) // it may still hold a network
        nn_clear_error(nn);
    nn_layer *network = model ? nn_model_network(model) : nn_load_network(nn, path);
    if (!network)
        return;
    fputs(nn_model_summary(model), stdout);
    if (is_onnx(network))
        describe_graph(network);
    else
        fputs(nn_layer_summary(network), stdout);
    nn_state *parameters = nn_layer_state(network);
    printf("parameters: %" PRId64 "\n", nn_layer_parameter_count(network, false));
    for (int32_t i = 0; i < nn_state_count(parameters); i++) {
        nn_tensor variable = nn_state_variable(parameters, i);
        if (nn_state_is_parameter(parameters, i))
            print_entry(nn_state_name(parameters, i), nn_dtype_of(variable), nn_shape_of(variable));
    }
    if (is_onnx(network))
        describe_roles(network);
}
