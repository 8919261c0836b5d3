// nnrun: predicts with a trained model.
#include "common/csv_options.h"

#include <nngrad/io.h>

#include <stdio.h>

typedef struct arguments {
    const char *model;
    const char *data;
    const char *out;
    bool probabilities;
    bool describe;
    csv_arguments csv;
    nn_context_options context;
    nn_dataset_options dataset;
} arguments;

static void parse_arguments(arguments *given, int argc, char **argv)
{
    *given = (arguments){.csv = csv_defaults()};
    nn_context_options_init(&given->context, sizeof given->context);
    nn_dataset_options_init(&given->dataset, sizeof given->dataset);
    const tool_option options[] = {
        {"probabilities", NULL, "add a column for each class", .flag = &given->probabilities},
        {"id", "COLUMN", "carry this column through to the output", .text = &given->dataset.id},
        {"out", "FILE", "write the CSV there, in place of the standard output",
         .text = &given->out},
        {"score", NULL, "compare with the targets in DATA, and print only the results",
         .flag = &given->dataset.labelled},
        {"describe", NULL, "list the model's inputs, outputs and parameters",
         .flag = &given->describe},
        CSV_OPTIONS(given->csv),
        {"backend", "NAME", "use this in place of NN_BACKEND", .text = &given->context.backend},
        {0},
    };
    const tool_description tool = {
        .name = "nnrun",
        .arguments = "MODEL [DATA]",
        .summary = "Predict with a model from nntrain, and print CSV.",
        .options = options,
        .details =
            "DATA is a CSV file, whose columns are matched by name; an .npy, .npz or IDX file;\n"
            "a folder of IDX files; a picture or a folder of them; or - for the standard input.\n"
            "Empty cells are treated as in training, unless --missing is given.\n"};
    int count = tool_parse(&tool, argc, argv);
    int wanted = given->describe ? 1 : 2;
    if (count != wanted)
        tool_usage_error(count > wanted ? "too many files"
                         : count        ? "DATA is missing"
                                        : "MODEL is missing");
    given->model = argv[1];
    given->data = count < 2 ? NULL : strcmp(argv[2], "-") == 0 ? "/dev/stdin" : argv[2];
    csv_apply(&given->csv, &given->dataset);
    given->context.log = tool_log;
}

static void predict(nn_context *nn, const arguments *given)
{
    nn_model *model = nn_model_load(nn, given->model);
    if (given->describe) {
        fputs(nn_model_summary(model), stdout);
        return;
    }
    nn_dataset *data = nn_model_read_data(model, given->data, &given->dataset);
    fputs(nn_dataset_warnings(data), stderr);
    if (given->dataset.labelled) {
        nn_scores scores;
        nn_model_score(model, data, &scores, sizeof scores);
        fputs(nn_model_score_summary(model, &scores), stdout);
    } else {
        nn_model_write_predictions(model, data, given->out, given->probabilities);
    }
}

int main(int argc, char **argv)
{
    arguments given;
    parse_arguments(&given, argc, argv);
    nn_context *nn = nn_context_create(&given.context);
    predict(nn, &given);
    int status = nn_failed(nn) ? tool_error("%s", nn_error_message(nn)) : 0;
    nn_context_destroy(nn);
    return tool_finish(status);
}
