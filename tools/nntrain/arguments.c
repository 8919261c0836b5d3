// nntrain's command line.
#include "nntrain/arguments.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

// Values that are converted before they go into the library's options.
typedef struct raw_values {
    const char *image_size;
    int64_t seed;
    int64_t threads;
    int task;
    int optimizer;
    int precision;
    bool precision_given;
    int64_t length;
    int quantize;
} raw_values;

static const char details[] =
    "DATA is one of:\n"
    "  a CSV, TSV or .xlsx file, with --target\n"
    "  an .npz file with the arrays x and y\n"
    "  a folder of MNIST-style IDX files, gzipped or not\n"
    "  a folder with one subfolder of pictures for each class\n"
    "  for a language model: plain text, or JSON lines with \"messages\", with\n"
    "    \"prompt\" and \"completion\", or with \"text\"\n"
    "\n"
    "MODEL is a Hugging Face folder, or a name such as org/model in its cache; an\n"
    ".onnx or model file to fine-tune; mlp or cnn; or a list of layers:\n"
    "  linear[:OUTPUTS]  conv:CHANNELS[:WINDOW[:STRIDE]]  maxpool[:WINDOW[:STRIDE]]\n"
    "  avgpool[:WINDOW[:STRIDE]]  globalpool  flatten  dropout[:PROBABILITY]\n"
    "  batchnorm  layernorm  groupnorm:GROUPS  relu  leaky_relu[:SLOPE]  prelu\n"
    "  elu[:ALPHA]  gelu  silu  sigmoid  tanh  softplus  bag[:WIDTH]\n"
    "\n"
    "Examples:\n"
    "  nntrain --model SmolLM2-135M-Instruct --data chats.jsonl --out adapter\n"
    "  nntrain --data houses.csv --target price --out houses.safetensors\n"
    "  nntrain --data fashion-mnist --model conv:32:3,relu,maxpool:2,flatten,linear:10\n";

// clang-format off
#define FOLDER_OPTIONS(given, raw) \
    {"alpha", "X", "scale a folder's adapters by X / RANK (default: twice the rank)", \
     .real = &(given)->folder.lora_alpha}, \
    {"quantize", "BITS", "hold a folder's frozen linear layers in so many bits", \
     .choice = &(raw)->quantize, .choices = "8|4"}, \
    {"merge", NULL, "write a whole language model, with its adapters added", \
     .flag = &(given)->folder.merge}, \
    {"length", "N", \
     "tokens in a row (default: the longest sample's, up to 2048), or of a text to classify", \
     .integer = &(raw)->length, .minimum = 2, .maximum = 1e7}, \
    {"special-tokens", NULL, "read a spelling such as <|im_end|> in the data as that token", \
     .flag = &(given)->special_tokens}, \
    {"preview", NULL, \
     "train nothing; show a language model's first samples, and what it learns", \
     .flag = &(given)->preview}
// clang-format on

static void read_command_line(arguments *given, raw_values *raw, int argc, char **argv)
{
    nn_table_options *table = &given->csv.table;
    nn_fit_options *fit = &given->fit;
    const tool_option options[] = {
        {"data", "DATA", "what to learn from", .text = &given->data},
        {"target", "COLUMN", "the column to predict", .text = &given->dataset.target},
        {"model", "MODEL", "the network (default: one that suits the data)", .text = &given->model},
        {"out", "PATH",
         "a model or .onnx file (default: model.safetensors); from a folder, a folder "
         "(default: adapter or tuned-model) or a .gguf adapter",
         .text = &given->out},
        {"force", NULL, "replace earlier outputs, in place of keeping them under numbered names",
         .flag = &given->force},
        {"epochs", "N", "passes over the data (default: by its size, with early stopping)",
         .integer = &fit->epochs, .minimum = 1, .maximum = 1e9},
        {"seed", "N", "of the weights, the split and the order", .integer = &raw->seed},
        {"json", NULL, "print one JSON object for each epoch", .flag = &given->json},
        {"plot", "FILE", "draw the loss and the accuracy as SVG", .text = &given->plot},
        {"checkpoint", "FILE", "save the run there after each epoch, and on Ctrl-C or SIGTERM",
         .text = &fit->checkpoint},
        {"resume", NULL, "go on from the checkpoint, if there is one", .flag = &fit->resume},
        {"distributed", NULL, "share the work with the other ranks of mpirun or srun",
         .flag = &given->distributed},

        {"task", "TASK", "what the target is", .choice = &raw->task,
         .choices = "detect|classification|regression"},
        {"validation", "SHARE",
         "of the samples to hold out (default: the data's own part, or 0.2; 0.05 of text)",
         .real = &given->dataset.validation, .maximum = 0.999},
        {"ignore", "COLUMNS", "to leave out, with commas between them", .text = &table->ignore},
        {"categorical", "COLUMNS", "that are categories, whatever they look like",
         .text = &table->text},
        {"numeric", "COLUMNS", "that are numbers, whatever they look like",
         .text = &table->numbers},
        CSV_OPTIONS(given->csv),
        {"raw-inputs", NULL, "do not standardise the inputs; scale pixels to [0, 1]",
         .flag = &given->dataset.raw_inputs},
        {"mean", "LIST", "to subtract from the inputs, as 0.5 or 0.485,0.456,0.406",
         .text = &given->dataset.mean},
        {"std", "LIST", "to divide them by", .text = &given->dataset.std},
        {"image-size", "SIZE",
         "for pictures, as 224 or HEIGHTxWIDTH (default: the network's, or theirs up to 64)",
         .text = &raw->image_size},

        {"optimizer", "NAME", "the update rule (default: adamw)", .choice = &raw->optimizer,
         .choices = "sgd|adam|adamw|adagrad|rmsprop"},
        {"rate", "X", "the learning rate (default: 0.001; less for pretrained weights)",
         .real = &fit->rate},
        {"batch", "N",
         "samples in a batch (default: 128; 16 or 32 for pretrained weights), or rows of tokens",
         .integer = &fit->batch, .minimum = 1, .maximum = 1e9},
        {"accumulate", "N", "batches in an update", .integer = &fit->accumulate, .minimum = 1,
         .maximum = 1e9},
        {"schedule", "NAME",
         "how the rate falls (default: constant; linear for pretrained weights)",
         .choice = &fit->decay, .choices = "constant|step|cosine|linear"},
        {"warmup", "N", "updates over which the rate rises", .integer = &fit->warmup_steps},
        {"patience", "N", "stop after N epochs with no lower validation loss, and keep the best",
         .integer = &fit->patience},
        {"weight-decay", "X", "(default: 0.01 for adamw, else 0)", .real = &fit->weight_decay},
        {"momentum", "X", "(default: 0.9 for sgd, 0 for rmsprop)", .real = &fit->momentum,
         .maximum = 1},
        {"clip", "X", "the largest norm of the gradients (default: none; 1 for a folder)",
         .real = &fit->clip},
        {"label-smoothing", "X", "the share of a label that goes to all classes",
         .real = &fit->label_smoothing, .maximum = 1},

        {"weights", "FILE", "start from these weights", .text = &given->weights},
        {"freeze", "PATTERN", "leave these parameters as they are, as in 'features.*'",
         .text = &given->freeze},
        {"train", "PATTERN", "train these tensors of an ONNX file too, whatever their role",
         .text = &given->train},
        {"lora", "RANK",
         "train low-rank adapters; 0 trains the weights (default: 16 for a language model)",
         .integer = &given->lora_rank, .maximum = 4096},
        FOLDER_OPTIONS(given, raw),

        {"backend", "NAME", "use this in place of NN_BACKEND", .text = &given->context.backend},
        {"threads", "N", "use this in place of NN_THREADS", .integer = &raw->threads, .minimum = 1,
         .maximum = 4096},
        {"precision", "TYPE",
         "of the operands of matrix products (default: fp32; for a folder, bf16 where it is "
         "faster)",
         .choice = &raw->precision, .given = &raw->precision_given,
         .choices = "fp32|bf16|f16|tf32"},
        {0},
    };
    const tool_description tool = {
        .name = "nntrain",
        .summary = "Train a network on a table, arrays, pictures or text, and save it for nnrun.",
        .options = options,
        .details = details};
    tool_parse(&tool, argc, argv);
}

static void parse_image_size(const char *text, nn_dataset_options *options)
{
    char *end;
    long height = strtol(text, &end, 10);
    long width = *end == 'x' ? strtol(end + 1, &end, 10) : height;
    if (*end || height < 1 || width < 1 || height > INT32_MAX || width > INT32_MAX)
        tool_usage_error("--image-size: \"%s\" is not a size such as 224 or 48x64", text);
    options->image_height = (int32_t)height;
    options->image_width = (int32_t)width;
}

static void check_files(const arguments *given)
{
    enum { INPUTS = 3 };
    static const char *const names[] = {"--data", "--model",      "--weights",
                                        "--out",  "--checkpoint", "--plot"};
    const char *paths[] = {given->data,           given->model_is_file ? given->model : NULL,
                           given->weights,        given->out,
                           given->fit.checkpoint, given->plot};
    for (size_t i = INPUTS; i < sizeof paths / sizeof *paths; i++)
        for (size_t j = 0; j < i; j++)
            tool_check_distinct(names[i], paths[i], names[j], paths[j]);
}

// In a list of layers, a dot comes only after a colon.
static bool names_a_file(const char *model)
{
    return model && (strchr(model, '/') || model[strcspn(model, ".:")] == '.');
}

static bool is_json_lines(const char *data)
{
    const char *suffix = strrchr(data, '.');
    return suffix && strcmp(suffix, ".jsonl") == 0;
}

// A preset or a layer keeps its meaning beside a folder of that name. No layer's name has a hyphen.
static bool names_a_folder(const char *model)
{
    if (!model || strcmp(model, "mlp") == 0 || strcmp(model, "cnn") == 0 ||
        strcmp(model, "linear") == 0)
        return false;
    struct stat status;
    return nn_pretrained_recognize(model) ||
           (model[strcspn(model, "-:,")] == '-' && !names_a_file(model)) ||
           (*model && model[strlen(model) - 1] == '/') ||
           (stat(model, &status) == 0 && S_ISDIR(status.st_mode));
}

static void take_folder_options(arguments *given, const raw_values *raw)
{
    nn_open_options *folder = &given->folder;
    folder->lora_rank = (int32_t)given->lora_rank;
    folder->bits = raw->quantize < 0 ? 0 : 8 >> raw->quantize;
    folder->length = (int32_t)raw->length;
    folder->choose_precision = !raw->precision_given;
    if (given->model_is_folder && (given->weights || given->train))
        tool_usage_error("--weights and --train do not apply to a Hugging Face folder");
    if (given->model_is_folder)
        return;
    if (folder->bits || folder->length || folder->merge || folder->lora_alpha > 0 ||
        given->preview || given->special_tokens)
        tool_usage_error("--alpha, --quantize, --merge, --length, --special-tokens and --preview "
                         "need a Hugging Face folder as --model");
    given->lora_rank = given->lora_rank < 0 ? 0 : given->lora_rank;
    given->out = given->out ? given->out : "model.safetensors";
}

void parse_arguments(arguments *given, int argc, char **argv)
{
    *given = (arguments){.lora_rank = NN_FIT_CHOOSE, .csv = csv_defaults()};
    nn_context_options_init(&given->context, sizeof given->context);
    nn_dataset_options_init(&given->dataset, sizeof given->dataset);
    nn_fit_options_init(&given->fit, sizeof given->fit);
    nn_open_options_init(&given->folder, sizeof given->folder);
    raw_values raw = {.optimizer = given->fit.rule, .quantize = -1};
    read_command_line(given, &raw, argc, argv);
    if (!given->data)
        tool_usage_error("--data is missing");
    if (given->fit.resume && !given->fit.checkpoint)
        tool_usage_error("--resume needs --checkpoint");
    if (!given->model && is_json_lines(given->data))
        tool_usage_error(
            "JSON lines are for a language model: --model needs a Hugging Face folder");
    given->model_is_folder = names_a_folder(given->model) || is_json_lines(given->data);
    given->model_is_file = !given->model_is_folder && names_a_file(given->model);
    take_folder_options(given, &raw);
    given->resumes = given->fit.resume && access(given->fit.checkpoint, F_OK) == 0;
    given->dataset.like = given->resumes         ? given->fit.checkpoint
                          : given->model_is_file ? given->model
                                                 : NULL;
    check_files(given);
    if (raw.image_size)
        parse_image_size(raw.image_size, &given->dataset);
    csv_apply(&given->csv, &given->dataset);
    given->context.seed = given->dataset.seed = given->fit.seed = (uint64_t)raw.seed;
    given->context.threads = (int32_t)raw.threads;
    given->context.precision = (nn_precision)raw.precision;
    given->context.log = tool_log;
    given->dataset.task = (nn_task)raw.task;
    given->fit.rule = (nn_rule)raw.optimizer;
}
