// nnbench: times training steps, matrix products and a single call, through the public API.
#include "common/options.h"
#include "workloads.h"

#include <stdlib.h>
#include <string.h>

#define MATMUL_PREFIX "matmul:"
#define VARIED "lstm, gpt_small, gpt2 or an ONNX file"
#define LARGEST_SIZE 1e8

static bench_settings settings = {.seconds = 2, .lora_rank = -1};
static bool phases;
static bool tune;
static int quantize = -1;
static int64_t csv_megabytes = 1000;

static const tool_option options[] = {
    {"json", NULL, "print a line of JSON for each result", .flag = &settings.json},
    {"profile", NULL, "also print each kernel's time and rate", .flag = &settings.profile},
    {"tune", NULL, "on a GPU, first time other tiles and keep the winners", .flag = &tune},
    {"phases", NULL, "time the phases of the linear workload on every device", .flag = &phases},
    {"precision", "NAME", "of the operands of matrix products", .choice = &settings.precision,
     .choices = "fp32|bf16|f16|tf32", .given = &settings.precision_given},
    {"lora", "RANK", "of a language model's adapters, or 0 to train all (default: 16)",
     .integer = &settings.lora_rank, .maximum = 4096},
    {"quantize", "BITS", "hold a language model's frozen weights in so many bits",
     .choice = &quantize, .choices = "8|4"},
    {"loop", "KIND", "a compiled step, the plain loop, or both in turn", .choice = &settings.loop,
     .choices = "compiled|plain|both"},
    {"seconds", "S", "to spend on timing each workload", .real = &settings.seconds,
     .maximum = 3600},
    {"batch", "N", "another batch size", .integer = &settings.sizes.batch, .minimum = 1,
     .maximum = LARGEST_SIZE},
    {"width", "N", "another width of the first hidden layer", .integer = &settings.sizes.width,
     .minimum = 1, .maximum = LARGEST_SIZE},
    {"depth", "N", "another number of layers for pinn, lstm and the GPTs",
     .integer = &settings.sizes.depth, .minimum = 1, .maximum = LARGEST_SIZE},
    {"length", "N", "another sequence length, or side of an image",
     .integer = &settings.sizes.length, .minimum = 1, .maximum = LARGEST_SIZE},
    {"vary", NULL, "change the sequence length at every step, by up to half either way",
     .flag = &settings.vary},
    {"megabytes", "N", "the size of the csv workload's file (default: 1000)",
     .integer = &csv_megabytes, .minimum = 1, .maximum = 1e6},
    {"export", "FILE", "time nothing; write a workload's weights, batch and first losses",
     .text = &settings.export_path},
    {0},
};

static const tool_description tool = {
    .name = "nnbench",
    .arguments = "[WORKLOAD...]",
    .summary = "time training steps on the device that NN_BACKEND selects",
    .options = options,
    .details =
        "Workloads (default: the eight that train):\n"
        "  linear mlp cnn pinn lstm gpt_small resnet18 gpt2\n"
        "      A step is forward, loss, backward and update, on a batch that is on the device.\n"
        "  ode\n"
        "      The same for a 2-32-2 network, through --length steps of RK4 in one nn_loop.\n"
        "  unet3d\n"
        "      The same for a 3-D U-Net of --depth levels, on volumes whose side is --length.\n"
        "  per_sample_mlp per_sample_cnn per_sample_gpt\n"
        "      mlp, cnn and gpt_small, with each sample's gradient clipped by itself.\n"
        "  FILE.onnx\n"
        "      The same for any model, with AdamW and a made-up batch. --batch and --length\n"
        "      set its sizes.\n"
        "  FOLDER\n"
        "      The same for a Hugging Face language model, on --batch rows (default: 1) of\n"
        "      --length tokens (512). With only a config.json, it gets random weights.\n"
        "  matmul, matmul:MxKxN\n"
        "      Products of square, thin and odd shapes, or of one shape.\n"
        "  point\n"
        "      Value and Jacobian of an 8-64-64-4 tanh network in f64, beside plain C.\n"
        "  rk4 adaptive select embedding embedding_adam gru gru_padded mesh\n"
        "      Plain loops of --length steps, tables of --length rows, and new sizes at each\n"
        "      step, with the host's peak memory and how the cost grows. Run one at a time.\n"
        "  csv\n"
        "      Reading a CSV file of --megabytes, which is first written to TMPDIR.\n"
        "\n"
        "A time is the median of seven rounds, each of which ends by waiting for the device.\n"};

static const char *matmul_shape(const char *name)
{
    size_t length = strlen(MATMUL_PREFIX);
    return strncmp(name, MATMUL_PREFIX, length) == 0 ? name + length : NULL;
}

static bool is_matmul(const char *name)
{
    return strcmp(name, "matmul") == 0 || matmul_shape(name);
}

static bool is_built_in(const char *name)
{
    return find_workload(name) || is_onnx_path(name) || is_matmul(name) ||
           is_scaling_workload(name) || strcmp(name, "point") == 0 || strcmp(name, "csv") == 0;
}

static void check_name(const char *name)
{
    const workload *found = find_workload(name);
    if (!is_built_in(name) && !is_model_folder(name))
        tool_usage_error("there is no workload \"%s\", and no model of that name", name);
    if (!is_built_in(name) && (settings.sizes.width || settings.sizes.depth || settings.loop))
        tool_usage_error("--width, --depth and --loop do not apply to a folder");
    if (settings.vary && !(found ? found->takes_sequences : is_onnx_path(name)))
        tool_usage_error("--vary needs " VARIED ", not %s", name);
    if (settings.export_path && !found)
        tool_usage_error("--export needs a built-in workload that trains, not %s", name);
}

static int bench(const bench_settings *chosen, const char *name)
{
    if (!is_built_in(name))
        return bench_language_model(chosen, name);
    if (is_matmul(name))
        return bench_matmul(chosen, matmul_shape(name));
    if (is_scaling_workload(name))
        return bench_scaling(chosen, name);
    if (strcmp(name, "csv") == 0)
        return bench_csv(chosen, csv_megabytes);
    return strcmp(name, "point") == 0 ? bench_point(chosen) : bench_training(chosen, name);
}

// Winners serve the contexts that are made later, so the search gets a run of its own.
static int search(const char *name)
{
    bench_settings brief = settings;
    brief.silent = true;
    brief.profile = false;
    brief.seconds = 0;
    setenv("NN_GPU_TUNE", "1", 1);
    int status = bench(&brief, name);
    unsetenv("NN_GPU_TUNE");
    return status;
}

static int run(const char *name)
{
    int status = tune ? search(name) : 0;
    return status ? status : bench(&settings, name);
}

int main(int argc, char **argv)
{
    int count = tool_parse(&tool, argc, argv);
    if (phases && (count > 1 || (count == 1 && strcmp(argv[1], "linear") != 0)))
        tool_usage_error("--phases runs only the linear workload");
    if (phases)
        return tool_finish(bench_phases(&settings));
    if (settings.export_path && count != 1)
        tool_usage_error("--export needs exactly one workload");
    if (settings.vary && (count == 0 || settings.profile))
        tool_usage_error("--vary needs " VARIED ", and no --profile");
    settings.bits = quantize < 0 ? 0 : 8 >> quantize;
    bool any_built_in = count == 0;
    for (int i = 1; i <= count; i++) {
        check_name(argv[i]);
        any_built_in |= is_built_in(argv[i]);
    }
    if (any_built_in && (settings.bits || settings.lora_rank >= 0))
        tool_usage_error("--lora and --quantize need a language model's folder");
    int status = 0;
    for (int i = 1; i <= count; i++)
        status |= run(argv[i]);
    for (const workload *each = workloads; count == 0 && each->name; each++)
        status |= each->only_by_name ? 0 : run(each->name);
    return tool_finish(status);
}
