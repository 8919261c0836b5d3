// The speed and the memory of reading a large CSV file.
#include "bench.h"
#include "common/options.h"

#ifdef HAVE_IO

#include <nngrad/io/table.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DISTINCT_ROWS = 8192, NUMBER_COLUMNS = 18, ROW_BYTES = 256 };

// Decimals of several lengths, a whole number, and a word that is sometimes in quotes.
static size_t print_row(char *text, unsigned *seed)
{
    static const char *const towns[] = {"Lisbon", "Oslo", "\"Washington, D.C.\"", "Kraków"};
    char *end = text;
    for (int i = 0; i < NUMBER_COLUMNS; i++)
        end += sprintf(end, "%.*f,", 1 + i % 5, 200.0 * rand_r(seed) / RAND_MAX - 100);
    int count = rand_r(seed) % 10000;
    end += sprintf(end, "%d,%s\n", count, towns[count % COUNT_OF(towns)]);
    return (size_t)(end - text);
}

static bool write_rows(FILE *file, int64_t bytes)
{
    static char rows[DISTINCT_ROWS * ROW_BYTES];
    size_t length = 0;
    unsigned seed = 1;
    for (int i = 0; i < DISTINCT_ROWS; i++)
        length += print_row(rows + length, &seed);
    for (int i = 0; i < NUMBER_COLUMNS; i++)
        fprintf(file, "x%d,", i);
    fprintf(file, "count,town\n");
    while (ftell(file) < bytes && !ferror(file))
        fwrite(rows, 1, length, file);
    return fflush(file) == 0 && !ferror(file);
}

int bench_csv(const bench_settings *settings, int64_t megabytes)
{
    char path[4096];
    const char *folder = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/nnbench-XXXXXX", folder ? folder : "/tmp");
    int descriptor = mkstemp(path);
    FILE *file = descriptor >= 0 ? fdopen(descriptor, "w") : NULL;
    if (!file)
        return tool_error("csv: cannot write %s: %s", path, strerror(errno));
    // Without its name, the file is gone however the program ends.
    remove(path);
    snprintf(path, sizeof path, "/dev/fd/%d", descriptor);
    nn_context *nn = open_context(settings, "cpu");
    if (!write_rows(file, megabytes * 1000000))
        nn_fail(nn, NN_ERROR_FILE, strerror(errno));
    double start = now_ms();
    nn_table *table = nn_table_read(nn, path, NULL);
    double ms = now_ms() - start;
    result found = {"csv", .ms = ms, .first_step_ms = ms,
                    .extras = {{"megabytes_per_second", (double)ftell(file) / 1000 / ms},
                               {"table_bytes", (double)nn_table_bytes(table)}}};
    print_result(settings, nn, &found);
    fclose(file);
    return close_context(nn, "csv");
}

#else

int bench_csv(const bench_settings *settings, int64_t megabytes)
{
    (void)settings;
    (void)megabytes;
    return tool_error("csv: this build has no libnngrad-io");
}

#endif
