// From a table to a model file, and from that file to a prediction.
#include <nngrad/io.h>

#include <stdio.h>
#include <string.h>

static const char plants[] = "height,bark,kind\n"
                             "0.3,no,herb\n0.5,no,herb\n1.2,no,herb\n"
                             "0.8,yes,shrub\n1.5,yes,shrub\n2.5,yes,shrub\n"
                             "9,yes,tree\n15,yes,tree\n22,yes,tree\n";

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_dataset_options options;
    nn_dataset_options_init(&options, sizeof options);
    options.target = "kind";
    options.validation = 0;
    nn_dataset *data = nn_dataset_parse(nn, plants, strlen(plants), &options); // or nn_dataset_read
    nn_model *trained = nn_model_create(data, NULL);
    nn_fit(trained, data, NULL);
    nn_model_save(trained, "plants.safetensors");

    nn_model *loaded = nn_model_load(nn, "plants.safetensors");
    const char question[] = "bark,height\nyes,12\n";
    double answer[3] = {0};
    nn_model_predict(loaded, nn_model_parse_data(loaded, question, strlen(question), NULL), 0, 1,
                     answer);
    for (int i = 0; i < nn_model_output_count(loaded); i++)
        printf("%s: %.2f\n", nn_model_output_name(loaded, i), answer[i]);

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return answer[2] > 0.9 ? 0 : 1;
}
