// The example plugin, altered as the file beside it says: libnngrad-NAME.so.txt holds words.
//   discrete, integrated, software, closed   each is a device; the last is a GPU that will not open
//   abi, small, hollow, primitive, null      a table that is wrong in that way
//   newer                                    a longer table, of a later contract
//   dated                                    a kernel for attention of version 1, which is the map
//   limits, wrong, garbled                   bad limits, wrong results, details that are not JSON
//   processor                                a device that is the CPU
//   single                                   no f64
//   matrices, cramped                        a better grade of products; no buffer above 1 KiB
//   gflops=N                                 products only move the clock of machine.c, at this
//   rate
#include <nngrad/plugin.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const nn_plugin *example;
static char words[256];
static int32_t closed_device = NN_NONE;

static const nn_host *opener;
static double operations; // of the latest plan

static bool says(const char *word)
{
    return strstr(words, word);
}

static nn_status list_devices(const nn_host *host)
{
    char word[32];
    int32_t count = 0;
    for (int at = 0, length = 0; sscanf(words + at, "%31s%n", word, &length) == 1; at += length) {
        bool closed = strcmp(word, "closed") == 0;
        nn_device_entry device = {
            .size = sizeof device,
            .name = "Mock \"device\"",
            .kind = strcmp(word, "software") == 0 ? NN_DEVICE_SOFTWARE : NN_DEVICE_GPU,
            .discrete = closed || strcmp(word, "discrete") == 0,
            .memory_bytes = INT64_C(6) << 30,
            .card = closed || strcmp(word, "discrete") == 0 ? "0000:01:00.0" : NULL,
            .details = says("garbled") ? "{\"vendor\": nan}"
                                       : "{\"vendor\": \"A, B\", \"id\": 1, \"cache_bytes\": 2048,"
                                         "\n\"units\": [1, {\"f64\": true}]}"};
        device.kind = strcmp(word, "processor") == 0 ? NN_DEVICE_CPU : device.kind;
        device.dtypes = says("single") ? ~(1U << NN_F64) : ~0U;
        device.may_be_slow = says("gflops=") && device.kind == NN_DEVICE_GPU;
        device.product_grade = says("matrices");
        closed_device = closed ? count : closed_device;
        if (device.discrete || device.kind != NN_DEVICE_GPU || strcmp(word, "integrated") == 0) {
            host->add_device(host->self, &device);
            count++;
        }
    }
    return count ? NN_OK : host->fail(host->self, NN_ERROR_BACKEND, "no mock driver found");
}

static nn_status open_device(const nn_host *host, int32_t index, nn_limits *limits,
                             nn_queue **queue)
{
    if (index == closed_device)
        return host->fail(host->self, NN_ERROR_BACKEND, "the device is busy");
    nn_status status = example->open(host, 0, limits, queue);
    opener = host;
    if (says("single"))
        limits->dtypes &= ~(1U << NN_F64);
    if (says("cramped"))
        limits->max_buffer_bytes = 1024;
    if (says("limits"))
        limits->alignment = 48;
    return status;
}

static nn_status read_wrongly(nn_queue *queue, void *to, nn_buffer *from, int64_t bytes)
{
    nn_status status = example->read(queue, to, from, bytes);
    ((char *)to)[bytes - 1] ^= 1;
    return status;
}

// The clock stands still from a plan's `prepare` to its `discard`, but for its runs.
static double *mock_clock(void)
{
    return dlsym(RTLD_DEFAULT, "mock_seconds");
}

static nn_status prepare_product(nn_queue *queue, const nn_plan *plan, nn_prepared **prepared)
{
    const nn_view *const *factors = plan->launches[0]->inputs;
    operations = 2 * (double)(factors[0]->sizes[0] * factors[0]->sizes[1] * factors[1]->sizes[1]);
    *mock_clock() = 1;
    return example->prepare(queue, plan, prepared);
}

static nn_status run_product(nn_queue *queue, nn_prepared *prepared, const nn_run *run)
{
    (void)queue, (void)prepared, (void)run;
    *mock_clock() += operations / (1e9 * strtod(strchr(words, '=') + 1, NULL));
    opener->log(opener->self, NN_LOG_WARNING, "run");
    return NN_OK;
}

static void discard_product(nn_queue *queue, nn_prepared *prepared)
{
    *mock_clock() = 0;
    example->discard(queue, prepared);
}

static void read_words(void)
{
    Dl_info self;
    char path[4096];
    dladdr(words, &self);
    snprintf(path, sizeof path, "%s.txt", self.dli_fname);
    FILE *file = fopen(path, "r");
    if (file) {
        words[fread(words, 1, sizeof words - 1, file)] = '\0';
        fclose(file);
    }
}

static void add_dated_attention(nn_plugin *table)
{
    static const nn_kernel *kernels[32];
    static nn_kernel attention;
    memcpy(kernels, table->kernels, (size_t)table->kernel_count * sizeof(nn_kernel *));
    attention = *kernels[0];
    attention.name = "attention";
    kernels[table->kernel_count++] = &attention;
    table->kernels = kernels;
}

const nn_plugin *nn_plugin_entry(void)
{
    static struct {
        nn_plugin table;
        void *later_fields[4];
    } mock;
    read_words();
    const nn_plugin *(*entry)(void) = NULL;
    *(void **)&entry = dlsym(dlopen(EXAMPLE_PLUGIN, RTLD_NOW), "nn_plugin_entry");
    example = entry();

    nn_plugin *table = &mock.table;
    *table = *example;
    table->name = "mock";
    table->list = list_devices;
    table->open = open_device;
    table->abi += says("abi");
    table->contract += says("newer");
    table->size = says("small") ? 32 : says("newer") ? sizeof mock : sizeof *table;
    table->run = says("hollow") ? NULL : table->run;
    table->read = says("wrong") ? read_wrongly : table->read;
    table->kernel_count = says("primitive") ? 3 : table->kernel_count;
    if (says("dated"))
        add_dated_attention(table);
    if (says("gflops=")) {
        table->prepare = prepare_product;
        table->run = run_product;
        table->discard = discard_product;
    }
    return says("null") ? NULL : table;
}
