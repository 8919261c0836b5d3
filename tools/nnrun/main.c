// nnrun: predicts with a trained model.
#include "common/csv_options.h"
#include "common/limits.h"
#include "common/outputs.h"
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
    tool_list inputs;
    bool gradients;
    bool probabilities;
    bool describe;
    bool force;
    csv_arguments csv;
    nn_context_options context;
    nn_dataset_options dataset;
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
        tool_usage_error(given->inputs.count ? "--input needs --output" : "DATA is missing");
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
        .summary = "Predict with a model from nntrain, or run an ONNX file.",
        .options = options,
        .details =
            "DATA is a CSV or .xlsx file, with columns matched by name; an .npy, .npz or IDX "
            "file;\n"
            "a folder of IDX files; a picture or a folder of them; or - for the standard input.\n"
            "Empty cells are treated as in training, unless --missing is given.\n"
            "\n"
            "Examples:\n"
            "  nnrun houses.safetensors new-houses.csv > prices.csv\n"
            "  nnrun model.onnx --input ids=ids.npy --input mask=mask.npy --output results\n"};
    take_files(given, tool_parse(&tool, argc, argv), argv);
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

static void predict(nn_context *nn, const arguments *given)
{
    nn_model *model = nn_model_load(nn, given->model);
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
    else if (given.data)
        predict(nn, &given);
    else
        run_network(nn, given.model,
                    &(raw_request){&given.inputs, given.output, given.gradients, given.force});
    int status = nn_failed(nn) ? tool_error("%s", nn_error_message(nn)) : 0;
    nn_context_destroy(nn);
    return tool_finish(status);
}
