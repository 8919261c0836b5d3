// Fine-tunes ResNet-18 on a folder that has a subfolder of pictures for each class. The early
// layers stay frozen, and a new last layer takes the place of ImageNet's.
//
//     finetune_resnet18 model.safetensors FOLDER tuned.safetensors EPOCHS [VALIDATION_SHARE]
#include "models.h"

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
    fit.batch = 16;
    fit.rule = NN_SGD;
    fit.rate = 0.01;
    fit.progress = report;
    if (fit.epochs < 1) {
        fprintf(stderr, "usage: %s MODEL FOLDER OUT EPOCHS [VALIDATION_SHARE]\n", argv[0]);
        return 2;
    }
    nn_dataset_options options;
    nn_dataset_options_init(&options, sizeof options);
    options.image_height = options.image_width = 224;
    if (argc == 6)
        options.validation = strtod(argv[5], NULL);

    nn_context *nn = nn_context_create(NULL);
    nn_check_writable(nn, argv[3]);
    nn_dataset *pictures = nn_dataset_read(nn, argv[2], &options);
    nn_layer *network = load_resnet18(nn, argv[1]);

    // A head of zeros sends no noise back into the pretrained layers.
    int64_t classes = nn_dataset_output_count(pictures);
    nn_layer_set_child(network, "fc",
                       nn_linear_from(nn_zeros(nn, NN_F32, NN_SHAPE(classes, 512)),
                                      nn_zeros(nn, NN_F32, NN_SHAPE(classes))));
    nn_freeze(network, "conv1,bn1,layer1,layer2", true);
    printf("%s\n", nn_dataset_summary(pictures));
    nn_fit(nn_model_wrap(pictures, network), pictures, &fit);
    nn_save_weights(network, argv[3]);

    bool failed = nn_failed(nn);
    if (failed)
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return failed;
}
