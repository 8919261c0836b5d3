// What the parts of nnbench share.
#ifndef NNBENCH_BENCH_H
#define NNBENCH_BENCH_H

#include <nngrad/nn.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// Zero leaves a workload its own size.
typedef struct workload_sizes {
    int64_t batch;
    int64_t width;
    int64_t depth;
    int64_t length; // of a sequence, or of an image's side
} workload_sizes;

typedef enum loop_kind { LOOP_COMPILED, LOOP_PLAIN, LOOP_BOTH } loop_kind;
typedef struct bench_settings {
    bool json;
    bool profile;
    bool vary;
    bool silent;   // prints no results
    int loop;      // a loop_kind
    int precision; // an nn_precision
    bool precision_given;
    int64_t lora_rank; // these two for a language model
    int bits;
    double seconds;
    workload_sizes sizes;
    const char *export_path;
} bench_settings;

// Each returns the exit status, and has printed any error.
int bench_training(const bench_settings *settings, const char *name);
int bench_matmul(const bench_settings *settings, const char *shape); // NULL: the usual ones
int bench_language_model(const bench_settings *settings, const char *name);
int bench_point(const bench_settings *settings);
int bench_csv(const bench_settings *settings, int64_t megabytes);
int bench_phases(const bench_settings *settings);
int bench_scaling(const bench_settings *settings, const char *name);

bool is_scaling_workload(const char *name);

// Whether the name is a Hugging Face folder's, or is meant as one.
bool is_model_folder(const char *name);

// ---- measure.c

double now_ms(void);

// A NULL backend stands for NN_BACKEND.
nn_context *open_context(const bench_settings *settings, const char *backend);

// Prints the context's error, if it has one, and destroys it. Returns the exit status.
int close_context(nn_context *nn, const char *workload);

// One repetition of something to time. It need not wait for the device.
typedef struct task {
    nn_context *nn;
    void (*run)(void *user);
    void *user;
} task;

// The mean time of `count` repetitions, with one wait at their end.
double mean_ms(const task *timed, int64_t count);

// For each task, the median of seven rounds that fill about `seconds`. The tasks take turns.
void median_ms(const task *tasks, int count, double seconds, double *results);

// The most host memory that the process has had; 0 if that is not known.
long long peak_resident_bytes(void);

// A figure that only some workloads have. NULL as the name ends a list of them.
typedef struct extra_figure {
    const char *name;
    double value;
} extra_figure;

typedef struct result {
    const char *workload;
    const char *precision; // NULL: that of the settings
    double ms;
    double first_step_ms;
    extra_figure extras[5];
} result;

// A line of JSON, or a row of the table. Nothing if the context has failed.
void print_result(const bench_settings *settings, nn_context *nn, const result *found);

// ---- profile.c

// Prints the time and rate of each kernel in the task.
void print_profile(const bench_settings *settings, const task *timed, const char *workload);

// ---- matmul.c

// The best rates that the device shows, in operations and in bytes a second, at that precision.
void measure_ceiling(nn_context *nn, const bench_settings *settings, double *flops,
                     double *bandwidth);

#endif
