// Tables that do not fit in the memory that the process may use.
#include "io_table_workbook.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

// The file takes 18 MB, half of it IDs, and the cells 35 MB: they are doubles, for the dates' sake.
enum { ROWS = 20000, FILLERS = 220, ID_DIGITS = 450, SPARE_BYTES = 12 << 20 };

static bool is_high(int row)
{
    return row * 7 % 11 > 5;
}

static const char *write_table(const char *name, int rows)
{
    const char *path = temporary_path(name);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    char fillers[2 * FILLERS + 1] = "";
    for (int i = 0; i < FILLERS; i++) {
        fprintf(file, "f%d,", i);
        strcpy(fillers + 2 * i, "1,");
    }
    fprintf(file, "id,day,x,y\n");
    for (int row = 0; row < rows; row++)
        fprintf(file, "%s%0*d,2024-02-29,%d.5,%s\n", fillers, ID_DIGITS, row,
                is_high(row) ? 5 + row % 3 : row % 3, is_high(row) ? "high" : "low");
    assert_int_equal(fclose(file), 0);
    return path;
}

// Leaves room for SPARE_BYTES beside what is in use, and the share that spools may keep.
static struct rlimit tighten(int resource)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip(); // their shadow memory grows with the heap, and counts
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
    skip();
#endif
#endif
    char line[256];
    FILE *file = fopen("/proc/self/statm", "r");
    assert_true(file && fgets(line, sizeof line, file));
    fclose(file);
    char *at = line;
    size_t pages = 0;
    for (int i = 0; i < (resource == RLIMIT_AS ? 1 : 6); i++)
        pages = strtoul(at, &at, 10);
    struct rlimit usual;
    getrlimit(resource, &usual);
    size_t bytes = (pages * (size_t)getpagesize() + SPARE_BYTES) / 15 * 16;
    assert_int_equal(setrlimit(resource, &(struct rlimit){bytes, usual.rlim_max}), 0);
    return usual;
}

static void train_and_predict(nn_context *nn, const char *path)
{
    nn_dataset_options options = dataset_options("y");
    nn_dataset *data = nn_dataset_read(nn, path, &options);
    nn_model *model = train(data, "linear", 2);
    nn_dataset_destroy(data);
    options.id = "id";
    data = nn_model_read_data(model, path, &options);
    nn_model_write_predictions(model, data, temporary_path("answers.csv"), false);
    nn_dataset_destroy(data);
    nn_model_destroy(model);
}

static void check_answers(void)
{
    char *line = read_file(temporary_path("answers.csv"), NULL) + strlen("y,id\n");
    for (int row = 0; row < ROWS; row++) {
        char want[ID_DIGITS + 16];
        int length = sprintf(want, "%s,%0*d\n", is_high(row) ? "high" : "low", ID_DIGITS, row);
        assert_memory_equal(line, want, length);
        line += length;
    }
    assert_string_equal(line, "");
}

static void a_table_larger_than_memory_trains_and_predicts(void **state)
{
    train_and_predict(*state, write_table("small.csv", 500)); // starts the threads
    const char *path = write_table("large.csv", ROWS);
    for (int i = 0; i < 2; i++) {
        int resource = i ? RLIMIT_AS : RLIMIT_DATA;
        struct rlimit usual = tighten(resource);
        train_and_predict(*state, path);
        setrlimit(resource, &usual);
        assert_ok(*state);
        check_answers();
    }
}

static void check_within_limit(nn_context *nn, const char *path)
{
    struct rlimit usual = tighten(RLIMIT_DATA);
    nn_table_options options = {.size = sizeof options, .ignore = "id"};
    nn_table *table = nn_table_read(nn, path, &options);
    setrlimit(RLIMIT_DATA, &usual);
    assert_ok(nn);
    assert_int_equal(nn_table_row_count(table), ROWS);
    for (int row = 0; row < ROWS; row += 97)
        assert_string_equal(nn_table_text(table, row, nn_table_find(table, "y")),
                            is_high(row) ? "high" : "low");
    nn_table_destroy(table);
}

static void it_may_be_gzipped_piped_or_in_utf16(void **state)
{
    write_table("large.csv", ROWS);
    assert_succeeded(run_command("iconv -t UTF-16 large.csv | gzip -1 > wide.gz && mkfifo pipe"));
    check_within_limit(*state, temporary_path("wide.gz"));
    assert_succeeded(run_command("timeout 60 cp large.csv pipe > /dev/null 2>&1 &"));
    check_within_limit(*state, temporary_path("pipe"));
}

static void it_may_be_a_workbook(void **state)
{
    enum { TEXT_BYTES = 1500 };
    char *rows = calloc(ROWS + 1, TEXT_BYTES + 100);
    char *end = stpcpy(rows, "<row><c t='str'><v>id</v></c><c t='str'><v>y</v></c></row>");
    for (int row = 0; row < ROWS; row++)
        end += sprintf(end, "<row><c t='str'><v>n%0*d</v></c><c t='str'><v>%s</v></c></row>",
                       TEXT_BYTES, row, is_high(row) ? "high" : "low");
    const char *path = write_workbook("large.xlsx", "", (const char **)&rows, 1);
    free(rows);
    check_within_limit(*state, path);
}

static void no_room_for_the_temporary_file_is_named(void **state)
{
    const char *path = write_table("large.csv", ROWS);
    struct rlimit usual_size;
    getrlimit(RLIMIT_FSIZE, &usual_size);
    struct rlimit usual = tighten(RLIMIT_DATA);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, usual_size.rlim_max});
    nn_table_read(*state, path, &(nn_table_options){sizeof(nn_table_options), .ignore = "id"});
    setrlimit(RLIMIT_FSIZE, &usual_size);
    setrlimit(RLIMIT_DATA, &usual);
    assert_error(*state, NN_ERROR_FILE, "temporary file", "File too large", "TMPDIR");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_table_larger_than_memory_trains_and_predicts),
        CONTEXT_TEST(it_may_be_gzipped_piped_or_in_utf16),
        CONTEXT_TEST(it_may_be_a_workbook),
        CONTEXT_TEST(no_room_for_the_temporary_file_is_named),
    };
    return RUN_TESTS(tests);
}
