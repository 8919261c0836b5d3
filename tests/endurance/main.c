// Trains for the given number of seconds on NN_BACKEND, with a batch size and a sequence length
// that keep changing. Once the caches have filled, memory must stay level.
#include <nngrad/nn.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// There are far more shapes than any cache holds. The first half of the periods is for settling.
enum { PERIODS = 10, MAX_BATCH = 96, MAX_LENGTH = 64, WIDTH = 16, SLACK_BYTES = 4 << 20 };

typedef struct usage {
    int64_t resident;
    int64_t device;
} usage;

static usage measure(const nn_context *nn)
{
    char text[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(text, sizeof text, file))
        exit(77);
    fclose(file);
    char *second_field = NULL;
    (void)strtoll(text, &second_field, 10);
    nn_counters counters;
    nn_get_counters(nn, &counters, sizeof counters);
    return (usage){strtoll(second_field, NULL, 10) * sysconf(_SC_PAGESIZE),
                   counters.peak_device_bytes};
}

static double train_step(nn_context *nn, nn_layer *model, nn_optimizer *adam)
{
    nn_scope scope = nn_scope_begin(nn);
    nn_shape shape = NN_SHAPE(1 + rand() % MAX_BATCH, 1 + rand() % MAX_LENGTH, WIDTH);
    nn_tensor x = nn_random_uniform(nn, NN_F32, shape, -1, 1);
    nn_tensor loss = nn_mse_loss(nn_forward(model, x), nn_abs(x), NULL);
    nn_minimize(adam, loss);
    double value = nn_item(loss);
    nn_scope_end(scope);
    return value;
}

static bool is_level(int64_t settled, int64_t now)
{
    return now <= settled + settled / 20 + SLACK_BYTES;
}

int main(int argc, char **argv)
{
    double seconds = argc > 1 ? strtod(argv[1], NULL) : 60;
    nn_context *nn = nn_context_create(NULL);
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, WIDTH, 48, NULL));
    nn_append(model, nn_activation(nn, nn_relu));
    nn_append(model, nn_linear(nn, 48, WIDTH, NULL));
    nn_optimizer *adam = nn_adamw(model, 1e-3, NULL);

    time_t start = time(NULL);
    usage settled = {0};
    usage now = {0};
    long long steps = 0;
    for (int period = 1; period <= PERIODS && !nn_failed(nn); period++) {
        double loss = 0;
        for (; !nn_failed(nn) && difftime(time(NULL), start) < seconds * period / PERIODS; steps++)
            loss = train_step(nn, model, adam);
        now = measure(nn);
        settled = period <= PERIODS / 2 ? now : settled;
        printf("%s %6.0f s %9lld steps  loss %.5f  resident %6.1f MiB  device %5.1f MiB\n",
               nn_context_device_id(nn), difftime(time(NULL), start), steps, loss,
               (double)now.resident / (1 << 20), (double)now.device / (1 << 20));
        fflush(stdout);
    }
    bool level = is_level(settled.resident, now.resident) && is_level(settled.device, now.device);
    bool passed = level && !nn_failed(nn);
    puts(nn_failed(nn) ? nn_error_message(nn) : level ? "memory is level" : "memory grows");
    nn_context_destroy(nn);
    return !passed;
}
