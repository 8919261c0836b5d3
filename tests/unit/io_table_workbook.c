// A workbook reads like its CSV.
#include "io_table_workbook.h"

#define INLINE(place, text) "<c r='" place "' t='inlineStr'><is><t>" text "</t></is></c>"
#define NUMBER(place, style, text) "<c r='" place "' s='" style "'><v>" text "</v></c>"
#define HEADER "<row r='1'>" INLINE("A1", "a") INLINE("B1", "b") "</row>"

static const char *read_sheets(nn_context *nn, const char *const *sheets, int count,
                               const nn_table_options *options)
{
    return dump(nn_table_read(nn, write_workbook("book.xlsx", "", sheets, count), options));
}

static const char *read_sheet(nn_context *nn, const char *rows)
{
    return read_sheets(nn, &rows, 1, NULL);
}

static void strings_are_shared_inline_or_computed(void **state)
{
    assert_string_equal(read_sheet(*state,
                                   HEADER "<row><c t='s'><v>0</v></c><c t='b'><v>1</v></c></row>"
                                          "<row><c t='s'><v>1</v></c><c t='b'><v>0</v></c></row>"
                                          "<row><c t='str'><f>A2</f><v>x, \"y\"_x000D_\nz</v></c>"
                                          "<c t='str'><f>\"\"</f><v></v></c></row>"),
                        "a|b/'R&D'|'TRUE'/'東京 west'|'FALSE'/'x, \"y\"\nz'|''/");
}

static void gaps_are_empty_cells_and_rows_keep_their_numbers(void **state)
{
    const char *rows = "<row r='2'>" INLINE(
        "B2",
        "Two\nlines") "</row>"
                      "<row r='4'>" INLINE("B4", "a") INLINE("C4", "b") INLINE(
                          "D4",
                          "c") "</row>"
                               "<row r='5'>" NUMBER("B5", "0", "1") NUMBER(
                                   "D5", "0",
                                   "1.234") "</row>"
                                            "<row r='9'><c r='B9'><f>1+1</f><v>2</v></c>" NUMBER(
                                                "C9", "0",
                                                "3") "</row>"
                                                     "<row r='10'>" NUMBER(
                                                         "B10", "0",
                                                         "4") "<c r='C10' "
                                                              "t='e'><v>#N/A</v></c></row>"
                                                              "<row r='99'><c r='Z99' "
                                                              "s='1'/></row>";
    nn_table *table = nn_table_read(*state, write_workbook("book.xlsx", "", &rows, 1), NULL);
    assert_string_equal(dump(table), "column 1|a|b|c/nan|1|nan|1.234/nan|2|3|nan/nan|4|nan|nan/");
    assert_int_equal(nn_table_line(table, 1), 9);
}

static void numbers_kept_as_text_may_have_a_decimal_comma(void **state)
{
    const char *row = HEADER "<row>" INLINE("A2", "1,5") "<c><v>%s</v></c></row>";
    assert_string_equal(read_sheet(*state, formatted(row, "2")), "a|b/1.5|2/");
    read_sheet(*state, formatted(row, "1.234"));
    assert_error(*state, NN_ERROR_FORMAT, "\"1,5\"", "--decimal");
}

static const char *styled(const char *style, const char *value)
{
    return formatted(HEADER "<row>" NUMBER("A2", "0", "1") "<c s='%s'><v>%s</v></c></row>", style,
                     value);
}

// Excel shows day 45351 as 29 February 2024, which is second 1709164800.
static void a_style_tells_dates_times_percentages_and_codes(void **state)
{
    static const char *const cases[][3] = {{DATE_STYLE, "45351", "1709164800"},
                                           {DATE_STYLE, "1", "-2208988800"},
                                           {MOMENT_STYLE, "45351.545138888891", "1709211900"},
                                           {TIME_STYLE, "0.54513888888888884", "47100"},
                                           {PERCENT_STYLE, "0.125", "0.125"},
                                           {MONEY_STYLE, "1495.4300000000001", "1495.43"},
                                           {ZIP_STYLE, "501", "'00501'"},
                                           {"0", "1.5E-3", "0.0015"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_string_equal(read_sheet(*state, styled(cases[i][0], cases[i][1])),
                            formatted("a|b/1|%s/", cases[i][2]));
    const char *rows = styled(DATE_STYLE, "43889");
    const char *path = write_workbook("mac.xlsx", "date1904='1'", &rows, 1);
    assert_string_equal(dump(nn_table_read(*state, path, NULL)), "a|b/1|1709164800/");
}

static void one_of_several_sheets_is_never_guessed(void **state)
{
    const char *sheets[] = {"", styled("0", "2"), "<row>" INLINE("A1", "Notes") "</row>"};
    assert_string_equal(read_sheets(*state, sheets, 2, NULL), "a|b/1|2/");
    read_sheets(*state, sheets, 3, NULL);
    assert_error(*state, NN_ERROR_FORMAT, "--sheet", "\"Page 1\", \"Page 2\", \"Page 3\"");
    nn_dataset_options with_target = dataset_options("b");
    assert_int_equal(
        nn_dataset_count(nn_dataset_read(*state, temporary_path("book.xlsx"), &with_target)), 1);
    sheets[2] = styled("0", "3");
    nn_table_options options = {.size = sizeof options, .sheet = "page 3"};
    assert_string_equal(read_sheets(*state, sheets, 3, &options), "a|b/1|3/");
    nn_dataset_read(*state, temporary_path("book.xlsx"), &with_target);
    assert_error(*state, NN_ERROR_FORMAT, "several sheets");
    options.sheet = "2";
    assert_string_equal(read_sheets(*state, sheets, 3, &options), "a|b/1|2/");
    options.sheet = "Page 4";
    read_sheets(*state, sheets, 3, &options);
    assert_error(*state, NN_ERROR_FORMAT, "\"Page 4\"");
}

static void what_is_wrong_is_named(void **state)
{
    static const char *const cases[][2] = {
        {HEADER "<row><c><f>1+1</f><v/></c></row>", "line 2, column 1: the formula has no stored"},
        {HEADER "<row><c t='s'><v>2</v></c></row>", "a text that the workbook lacks"},
        {HEADER "<row r='1000000'>" NUMBER("XFD1000000", "0", "1") "</row>", "far outside"},
        {HEADER "<row><c>", "is damaged"},
        {"", "no visible sheet with data"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        read_sheet(*state, cases[i][0]);
        assert_error(*state, NN_ERROR_FORMAT, cases[i][1]);
    }
}

static void a_workbook_trains_the_model_of_its_csv(void **state)
{
    const char *rows = "<row>" INLINE("A1", "day") INLINE("B1", "rate") INLINE("C1", "y") "</row>";
    const char *text = "day,rate,y\n";
    for (int i = 1; i <= 20; i++) {
        rows = formatted("%s<row><c s='" DATE_STYLE "'><v>%d</v></c><c s='" PERCENT_STYLE
                         "'><v>%.17g</v></c><c><v>%.17g</v></c></row>",
                         rows, 45291 + i, i % 7 / 100.0, i % 2 ? 1.1 : 2.3);
        text = formatted("%s%d/1/2024,%d%%,%s\n", text, i, i % 7, i % 2 ? "1.1" : "2.3");
    }
    const char *paths[] = {write_workbook("book.xlsx", "", &rows, 1), write_text("book.csv", text)};
    const char *answers[2];
    nn_dataset_options options = dataset_options("y");
    options.task = NN_TASK_CLASSIFICATION;
    nn_model *models[2];
    for (int i = 0; i < 2; i++) {
        nn_seed(*state, 1);
        models[i] = train(nn_dataset_read(*state, paths[i], &options), "linear", 3);
        answers[i] = predictions_for(models[i], nn_model_read_data(models[i], paths[!i], NULL));
    }
    assert_tensors_close(nn_layer_variable(nn_model_network(models[0]), "0.weight"),
                         nn_layer_variable(nn_model_network(models[1]), "0.weight"), 0);
    assert_string_equal(answers[0], answers[1]);
    assert_string_equal(nn_model_output_name(models[0], 0), "1.1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(strings_are_shared_inline_or_computed),
        CONTEXT_TEST(gaps_are_empty_cells_and_rows_keep_their_numbers),
        CONTEXT_TEST(numbers_kept_as_text_may_have_a_decimal_comma),
        CONTEXT_TEST(a_style_tells_dates_times_percentages_and_codes),
        CONTEXT_TEST(one_of_several_sheets_is_never_guessed),
        CONTEXT_TEST(what_is_wrong_is_named),
        CONTEXT_TEST(a_workbook_trains_the_model_of_its_csv),
    };
    return RUN_TESTS(tests);
}
