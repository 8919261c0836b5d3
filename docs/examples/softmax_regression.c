// Softmax regression on small noisy images of four strokes: a split, shuffled batches, metrics.
#include <nngrad/nn.h>

#include <stdio.h>

enum { IMAGES = 1000, SIDE = 8, CLASSES = 4 };

static uint8_t pixels[IMAGES][SIDE][SIDE];
static int32_t labels[IMAGES];

// The classes are a dash, a bar, and the two diagonals.
static void draw_images(nn_context *nn)
{
    nn_tensor noise = nn_random_integers(nn, NN_U8, NN_SHAPE(IMAGES, SIDE, SIDE), 0, 156);
    nn_to_data(noise, pixels, sizeof pixels);
    for (int image = 0; image < IMAGES; image++) {
        int label = labels[image] = image % CLASSES;
        for (int i = 0; i < SIDE; i++) {
            const int places[CLASSES][2] = {{3, i}, {i, 4}, {i, i}, {i, SIDE - 1 - i}};
            pixels[image][places[label][0]][places[label][1]] += 100;
        }
    }
}

static nn_tensor images_at(nn_context *nn, const int64_t *rows, int64_t count)
{
    nn_tensor bytes = nn_from_rows(nn, pixels, NN_U8, NN_SHAPE(IMAGES, SIDE, SIDE), rows, count);
    return nn_div_scalar(bytes, 255);
}

static nn_tensor labels_at(nn_context *nn, const int64_t *rows, int64_t count)
{
    return nn_from_rows(nn, labels, NN_I32, NN_SHAPE(IMAGES), rows, count);
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    draw_images(nn);
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_flatten_layer(nn));
    nn_append(model, nn_linear(nn, SIDE * SIDE, CLASSES, NULL));
    nn_optimizer *adam = nn_adamw(model, 0.01, NULL);

    static int64_t order[IMAGES];
    int64_t training = nn_split_rows(nn, order, IMAGES, 0.2, 1);
    nn_batches_options options;
    nn_batches_options_init(&options, sizeof options);
    options.rows = order;
    nn_batches *batches = nn_batches_create(nn, training, 64, &options);
    for (int epoch = 0; epoch < 10; epoch++) {
        const int64_t *rows;
        for (int64_t count; (count = nn_batches_next(batches, &rows)) > 0;) {
            nn_scope scope = nn_scope_begin(nn);
            nn_tensor scores = nn_forward(model, images_at(nn, rows, count));
            nn_minimize(adam, nn_cross_entropy(scores, labels_at(nn, rows, count), NULL));
            nn_scope_end(scope);
        }
    }

    nn_tensor scores = nn_forward(model, images_at(nn, order + training, IMAGES - training));
    nn_tensor truth = labels_at(nn, order + training, IMAGES - training);
    double accuracy = nn_item(nn_accuracy(scores, truth));
    int32_t counts[CLASSES * CLASSES] = {0};
    nn_to_i32(nn_confusion_matrix(scores, truth), counts, CLASSES * CLASSES);
    printf("validation accuracy %.1f%%; a row for each true class:\n", 100 * accuracy);
    for (int i = 0; i < CLASSES * CLASSES; i++)
        printf("%4d%s", counts[i], (i + 1) % CLASSES ? "" : "\n");

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return !(accuracy > 0.97);
}
