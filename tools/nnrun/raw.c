// Runs a file's bare network on arrays, with no preprocessing.
#include "nnrun/raw.h"

#include "common/outputs.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { NAME_BYTES = 240, PATH_BYTES = 4096 };

bool is_onnx(const nn_layer *network)
{
    return strcmp(nn_layer_kind(network), "onnx") == 0;
}

// The input that the argument names, and its file. A network's only input needs no name.
static int32_t find_input(nn_layer *network, const char *argument, const char **file)
{
    char known[1024] = "";
    int32_t count = nn_layer_input_count(network);
    for (int32_t i = 0; i < count; i++) {
        const char *name = nn_layer_input_name(network, i);
        size_t length = strlen(name);
        if (strncmp(argument, name, length) == 0 && argument[length] == '=') {
            *file = argument + length + 1;
            return i;
        }
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s\"%s\"", i ? ", " : "",
                 name);
    }
    *file = argument;
    if (count == 1 && !strchr(argument, '='))
        return 0;
    tool_fail(nn_layer_context(network), NN_ERROR_ARGUMENT,
              "--input %s: no input has that name; the model takes %s", argument,
              count ? known : "none");
    return -1;
}

static nn_tensor load_input(nn_layer *network, int32_t index, const char *file)
{
    nn_context *nn = nn_layer_context(network);
    nn_tensor x = nn_load_tensor(nn, file);
    nn_dtype given = nn_dtype_of(x);
    nn_dtype wanted = is_onnx(network)  ? nn_onnx_input_dtype(network, index)
                      : given == NN_F64 ? NN_F32
                                        : given;
    if (nn_dtype_is_float(given) && !nn_dtype_is_float(wanted))
        tool_fail(nn, NN_ERROR_DTYPE, "%s holds %s, but the input \"%s\" is %s", file,
                  nn_dtype_name(given), nn_layer_input_name(network, index), nn_dtype_name(wanted));
    return nn_cast(x, wanted);
}

static void load_inputs(nn_layer *network, const tool_list *arguments, nn_tensor *inputs)
{
    nn_context *nn = nn_layer_context(network);
    for (int i = 0; i < arguments->count && !nn_failed(nn); i++) {
        const char *file;
        int32_t index = find_input(network, arguments->items[i], &file);
        if (index >= 0 && nn_is_valid(inputs[index]))
            tool_fail(nn, NN_ERROR_ARGUMENT, "the input \"%s\" is given twice",
                      nn_layer_input_name(network, index));
        else if (index >= 0)
            inputs[index] = load_input(network, index, file);
    }
}

// The arrays to write, with the names of their files.
typedef struct results {
    int32_t count;
    nn_tensor *values;
    char (*names)[NAME_BYTES];
} results;

// Names that became the same are told apart by a number.
static void name_next(results *found, const char *prefix, const char *name)
{
    char *file = found->names[found->count];
    snprintf(file, NAME_BYTES - 16, "%s%s", prefix, name);
    size_t length = 0;
    for (; file[length]; length++)
        if (isascii(file[length]) && !isalnum(file[length]) && !strchr("._-", file[length]))
            file[length] = '_';
    for (int32_t i = 0, copy = 1; i < found->count; i++) {
        if (strcmp(found->names[i], file) == 0) {
            snprintf(file + length, 16, "_%d", ++copy);
            i = -1;
        }
    }
    found->count++;
}

static void add_gradients(nn_layer *network, const nn_tensor *inputs, results *found)
{
    nn_context *nn = nn_layer_context(network);
    if (!nn_dtype_is_float(nn_dtype_of(found->values[0])))
        tool_fail(nn, NN_ERROR_DTYPE, "--grad: the first output, \"%s\", is no float",
                  nn_layer_output_name(network, 0));
    nn_tensor total = nn_sum(found->values[0], NN_ALL_AXES, false);
    for (int32_t i = 0; i < nn_layer_input_count(network); i++) {
        if (!nn_is_valid(inputs[i]) || !nn_dtype_is_float(nn_dtype_of(inputs[i])))
            continue;
        found->values[found->count] = nn_grad(total, inputs[i]);
        name_next(found, "grad_", nn_layer_input_name(network, i));
    }
}

static void make_folders(nn_context *nn, const char *folder)
{
    char path[PATH_BYTES];
    for (size_t end = 1; end <= strlen(folder) && !nn_failed(nn); end++) {
        snprintf(path, sizeof path, "%.*s", (int)end, folder);
        if ((!folder[end] || folder[end] == '/') && mkdir(path, 0777) != 0 && errno != EEXIST)
            tool_fail(nn, NN_ERROR_FILE, "%s: cannot make the folder: %s", path, strerror(errno));
    }
}

static bool is_array(nn_context *nn, const char *path, const void *user)
{
    (void)nn, (void)user;
    char start[sizeof "\x93NUMPY"];
    tool_read_start(path, start, sizeof start);
    return strcmp(start, "\x93NUMPY") == 0;
}

static void check_result(nn_layer *network, const char *path, const tool_list *inputs)
{
    for (int i = 0; i < inputs->count; i++) {
        const char *file;
        find_input(network, inputs->items[i], &file);
        tool_check_distinct("--output", path, "--input", file);
    }
    tool_check_output(nn_layer_context(network),
                      &(tool_output){"--output", path, "array", .recognise = is_array});
}

// Every file is checked before any is written.
static void write_results(nn_layer *network, results *found, const raw_request *asked)
{
    nn_context *nn = nn_layer_context(network);
    for (int32_t i = 0; i < found->count; i++)
        if (!*nn_dtype_info_of(nn_dtype_of(found->values[i]))->numpy) // as with bf16
            found->values[i] = nn_cast(found->values[i], NN_F32);
    nn_evaluate(nn, found->values, found->count);
    nn_synchronize(nn);
    make_folders(nn, asked->folder);
    for (int writing = 0; writing < 2; writing++) {
        for (int32_t i = 0; i < found->count && !nn_failed(nn); i++) {
            char path[PATH_BYTES + NAME_BYTES];
            snprintf(path, sizeof path, "%s/%s.npy", *asked->folder ? asked->folder : ".",
                     found->names[i]);
            if (!writing)
                check_result(network, path, asked->inputs);
            else if (asked->force || tool_keep_earlier(nn, path, stderr))
                nn_save_tensor(found->values[i], path);
        }
    }
}

void run_network(nn_layer *network, const raw_request *asked)
{
    if (!network)
        return;
    nn_context *nn = nn_layer_context(network);
    int32_t input_count = nn_layer_input_count(network);
    int32_t output_count = nn_layer_output_count(network);
    size_t most = (size_t)input_count + (size_t)output_count + 1;
    nn_tensor *inputs = calloc(most, sizeof *inputs);
    results found = {.values = calloc(most, sizeof *found.values),
                     .names = calloc(most, NAME_BYTES)};
    if (inputs && found.values && found.names) {
        load_inputs(network, asked->inputs, inputs);
        nn_forward_many(network, inputs, input_count, found.values, output_count);
        for (int32_t i = 0; i < output_count; i++)
            name_next(&found, "", nn_layer_output_name(network, i));
        if (asked->gradients)
            add_gradients(network, inputs, &found);
        write_results(network, &found, asked);
    } else {
        nn_fail(nn, NN_ERROR_MEMORY, "out of memory");
    }
    free(inputs);
    free(found.values);
    free(found.names);
}
