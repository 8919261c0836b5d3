// nnrun: predicts with a trained model.
#include "common/csv_options.h"
#include "common/limits.h"
#include "common/outputs.h"
#include "nnrun/answer.h"
#include "nnrun/describe.h"
#include "nnrun/raw.h"
#include "nnrun/tokenize.h"

#include <nngrad/io.h>

#include <stdio.h>

typedef struct arguments {
    const char *model;
    const char *data;
    const char *output;
    const char *tokenize;
    const char *prompt;
    bool shapes_answer; // an option for --prompt is given
    tool_list inputs;
    bool gradients;
    bool probabilities;
    bool describe;
    bool force;
    csv_arguments csv;
    nn_context_options context;
    nn_dataset_options dataset;
    nn_open_options folder;
    nn_answer_options answer;
} arguments;

static void take_files(arguments *given, int count, char **argv)
{
    if (!count)
        tool_usage_error("MODEL is missing");
    given->model = argv[1];
    if (given->tokenize) {
        if (count > 1 || given->output || given->inputs.count || given->describe)
            tool_usage_error("--tokenize prints its ids, and takes only MODEL and one FILE");
        return;
    }
    if ((given->folder.adapter || given->folder.bits) &&
        (given->describe || !nn_pretrained_recognize(given->model)))
        tool_usage_error("--adapter and --quantize are for running a Hugging Face folder");
    if (given->shapes_answer && !given->prompt)
        tool_usage_error("--system, --raw, --temperature and --max-tokens need --prompt");
    if (given->prompt) {
        if (count > 1 || given->output || given->inputs.count || given->describe)
            tool_usage_error("--prompt prints its answer, and takes no DATA, --input or --output");
        return;
    }
    // One --input may be followed by several NAME=FILE.
    int used = 1;
    while (used < count && given->inputs.count && given->inputs.count < TOOL_LIST_ROOM &&
           strchr(argv[used + 1], '='))
        given->inputs.items[given->inputs.count++] = argv[++used];
    if (used < count && !given->describe && !given->inputs.count)
        given->data = strcmp(argv[++used], "-") == 0 ? "/dev/stdin" : argv[2];
    if (used < count)
        tool_usage_error("unexpected argument \"%s\"", argv[used + 1]);
    if (!given->describe && !given->data && !given->output)
        tool_usage_error(given->inputs.count                     ? "--input needs --output"
                         : nn_pretrained_recognize(given->model) ? "DATA or --prompt is missing"
                                                                 : "DATA is missing");
    if (given->data && given->gradients)
        tool_usage_error("--grad needs --input in place of DATA");
    if (given->dataset.labelled && given->output)
        tool_usage_error("--score prints its results, so it takes no --output");
    tool_check_distinct("--output", given->output, "DATA", given->data);
    tool_check_distinct("--output", given->output, "MODEL", given->model);
}

static void parse_arguments(arguments *given, int argc, char **argv)
{
    *given = (arguments){.csv = csv_defaults()};
    nn_context_options_init(&given->context, sizeof given->context);
    nn_dataset_options_init(&given->dataset, sizeof given->dataset);
    nn_open_options_init(&given->folder, sizeof given->folder);
    nn_answer_options_init(&given->answer, sizeof given->answer);
    nn_answer_options *answer = &given->answer;
    int64_t seed = 0;
    int quantize = -1;
    int precision = NN_PRECISION_FP32;
    const tool_option options[] = {
        {"probabilities", NULL, "add a column for each class", .flag = &given->probabilities},
        {"id", "COLUMN", "carry this column through to the output", .text = &given->dataset.id},
        {"output", "PATH", "the file for the CSV, or the folder for the outputs of --input",
         .text = &given->output},
        {"force", NULL, "replace earlier outputs, in place of keeping them under numbered names",
         .flag = &given->force},
        {"score", NULL, "compare with the targets in DATA, and print only the results",
         .flag = &given->dataset.labelled},
        {"describe", NULL, "list the model's inputs, outputs and parameters",
         .flag = &given->describe},
        {"tokenize", "FILE", "print this text's token ids as JSON; MODEL is a Hugging Face folder",
         .text = &given->tokenize},
        {"prompt", "TEXT", "print a language model's answer to this", .text = &given->prompt},
        {"system", "TEXT", "the system message before it", .text = &answer->system,
         .given = &given->shapes_answer},
        {"raw", NULL, "continue the prompt as it is, with no chat template", .flag = &answer->raw,
         .given = &given->shapes_answer},
        {"temperature", "X", "draw the tokens (default: 0, the likeliest each time)",
         .real = &answer->temperature, .given = &given->shapes_answer},
        {"seed", "N", "of those draws", .integer = &seed},
        {"max-tokens", "N", "of the answer (default: 512)", .integer = &answer->max_tokens,
         .minimum = 1, .maximum = 1e9, .given = &given->shapes_answer},
        {"adapter", "FOLDER", "a LoRA adapter for the model of a Hugging Face folder",
         .text = &given->folder.adapter},
        {"quantize", "BITS", "hold such a model's linear layers in so many bits",
         .choice = &quantize, .choices = "8|4"},
        CSV_OPTIONS(given->csv),
        {"input", "NAME=FILE", "run the bare network, with an .npy file for each of its inputs",
         .list = &given->inputs},
        {"grad", NULL, "with --input: also write the gradients of the sum of the first output",
         .flag = &given->gradients},
        {"precision", "TYPE", "of the operands of matrix products", .choice = &precision,
         .choices = "fp32|bf16|f16|tf32"},
        {"backend", "NAME", "use this in place of NN_BACKEND", .text = &given->context.backend},
        {0},
    };
    const tool_description tool = {
        .name = "nnrun",
        .arguments = "MODEL [DATA]",
        .summary =
            "Predict with a model from nntrain or a Hugging Face folder, or run an ONNX file.",
        .options = options,
        .details =
            "DATA is a CSV or .xlsx file, with columns matched by name; an .npy, .npz or IDX "
            "file;\n"
            "a folder of IDX files; a picture or a folder of them; or - for the standard input.\n"
            "Empty cells are treated as in training, unless --missing is given.\n"
            "\n"
            "Examples:\n"
            "  nnrun houses.safetensors new-houses.csv > prices.csv\n"
            "  nnrun SmolLM2-135M-Instruct --adapter adapter --prompt 'Who are you?'\n"
            "  nnrun model.onnx --input ids=ids.npy --input mask=mask.npy --output results\n"};
    int count = tool_parse(&tool, argc, argv);
    given->folder.bits = quantize < 0 ? 0 : 8 >> quantize;
    take_files(given, count, argv);
    given->context.seed = (uint64_t)seed;
    given->context.precision = (nn_precision)precision;
    csv_apply(&given->csv, &given->dataset);
    given->context.log = tool_log;
}

// Predictions start with the name of the model's target. So may a file of data, but that has
// other columns than probabilities, an ID and a picture's file.
static bool is_predictions(nn_context *nn, const char *path, const void *user)
{
    const nn_model *model = user;
    nn_table_options options;
    nn_table_options_init(&options, sizeof options);
    options.header = NN_HEADER_YES;
    options.separator = ',';
    char start[1 << 16];
    tool_read_start(path, start, sizeof start);
    nn_table *header = nn_table_parse(nn, start, strcspn(start, "\n"), &options);
    int32_t others = 0;
    for (int32_t i = 0; i < nn_table_column_count(header); i++)
        others += strncmp(nn_table_column_name(header, i), "p_", 2) != 0;
    int32_t targets = nn_model_task(model) == NN_TASK_REGRESSION ? nn_model_output_count(model) : 1;
    bool found = nn_table_find(header, nn_model_target_name(model)) == 0 && others <= targets + 1;
    nn_table_destroy(header);
    return found;
}

static nn_model *load_model(nn_context *nn, const arguments *given)
{
    return given->prompt || nn_pretrained_recognize(given->model)
               ? nn_model_open(nn, given->model, &given->folder)
               : nn_model_load(nn, given->model);
}

static nn_layer *load_network(nn_context *nn, const arguments *given)
{
    return nn_pretrained_recognize(given->model) ? nn_model_network(load_model(nn, given))
                                                 : nn_load_network(nn, given->model);
}

static void predict(nn_context *nn, const arguments *given)
{
    nn_model *model = load_model(nn, given);
    if (model)
        tool_check_output(nn, &(tool_output){"--output", given->output,
                                             "file of this target's predictions", is_predictions,
                                             model});
    nn_dataset *data = nn_model_read_data(model, given->data, &given->dataset);
    fputs(nn_dataset_warnings(data), stderr);
    if (given->dataset.labelled) {
        nn_scores scores;
        nn_model_score(model, data, &scores, sizeof scores);
        fputs(nn_model_score_summary(model, &scores), stdout);
    } else if (given->force || tool_keep_earlier(nn, given->output, stderr)) {
        nn_model_write_predictions(model, data, given->output, given->probabilities);
    }
}

int main(int argc, char **argv)
{
    arguments given;
    parse_arguments(&given, argc, argv);
    tool_respect_limits();
    nn_context *nn = nn_context_create(&given.context);
    if (given.tokenize)
        tokenize_file(nn, given.model, given.tokenize);
    else if (given.describe)
        describe_file(nn, given.model);
    else if (given.prompt)
        print_answer(load_model(nn, &given), given.prompt, given.answer);
    else if (given.data)
        predict(nn, &given);
    else
        run_network(load_network(nn, &given),
                    &(raw_request){&given.inputs, given.output, given.gradients, given.force});
    int status = nn_failed(nn) ? tool_error("%s", nn_error_message(nn)) : 0;
    nn_context_destroy(nn);
    return tool_finish(status);
}
