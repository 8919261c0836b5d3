// Fine-tunes a classifier, and writes a folder that transformers or timm loads. DATA is a folder
// with a subfolder of pictures for each class, or a table of texts with their TARGET column.
//
//     finetune_classifier MODEL DATA OUT EPOCHS [TARGET]
#include <nngrad/io.h>

#include <stdio.h>
#include <stdlib.h>

static bool report(void *user, const nn_progress *progress)
{
    (void)user;
    if (progress->scores)
        printf("epoch %lld: loss %.6f, accuracy %.3f\n", (long long)progress->epoch, progress->loss,
               progress->scores->accuracy);
    return true;
}

int main(int argc, char **argv)
{
    nn_fit_options fit;
    nn_fit_options_init(&fit, sizeof fit);
    fit.epochs = argc == 5 || argc == 6 ? strtol(argv[4], NULL, 10) : 0;
    fit.progress = report;
    if (fit.epochs < 1) {
        fprintf(stderr, "usage: %s MODEL DATA OUT EPOCHS [TARGET]\n", argv[0]);
        return 2;
    }
    nn_dataset_options options;
    nn_dataset_options_init(&options, sizeof options);
    options.target = argv[5];

    nn_context *nn = nn_context_create(NULL);
    nn_model *model = nn_model_open_for_tuning(nn, argv[1], NULL);
    nn_model_check_save(model, argv[3]);
    nn_dataset *data = nn_model_read_training_data(model, argv[2], &options);
    nn_fit(model, data, &fit);
    nn_model_save(model, argv[3]);

    bool failed = nn_failed(nn);
    if (failed)
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return failed;
}
