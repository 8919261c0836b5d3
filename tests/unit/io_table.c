// CSV as people save it: the same table, or a message that names the cause.
#include "io_helpers.h"

static nn_table *parse(nn_context *nn, const char *text, const nn_table_options *options)
{
    return nn_table_parse(nn, text, strlen(text), options);
}

// Such as "a|b/1|'x'/", with the text in quotes.
static const char *dump(const nn_table *table)
{
    const char *text = "";
    for (int64_t row = -1; row < nn_table_row_count(table); row++) {
        for (int32_t i = 0; i < nn_table_column_count(table); i++) {
            const char *cell = row < 0 ? nn_table_column_name(table, i)
                               : nn_table_is_text(table, i)
                                   ? formatted("'%s'", nn_table_text(table, row, i))
                                   : formatted("%.15g", nn_table_number(table, row, i));
            text =
                formatted("%s%s%s", text, cell, i + 1 < nn_table_column_count(table) ? "|" : "/");
        }
    }
    return text;
}

static void check_table(nn_context *nn, const char *text, const nn_table_options *options,
                        const char *want)
{
    nn_table *table = parse(nn, text, options);
    if (nn_failed(nn) || strcmp(dump(table), want) != 0)
        fail_at(HERE, "%s\ngave %s%s\nnot  %s", text, dump(table), nn_error_message(nn), want);
    nn_table_destroy(table);
}

#define THE_TABLE "x|Größe|name/1.5|1200|'café'/-0.25|3|'b c'/2|40|'€'/"

static void ordinary_resavings_give_the_same_table(void **state)
{
    static const char *const files[] = {
        "x,Größe,name\n1.5,1200,café\n-0.25,3,b c\n2,40,€\n",
        "\xEF\xBB\xBFx,Größe,name\r\n1.5,1200,café\r\n-0.25,3,b c\r\n2,40,€",
        "x,Größe,name\r1.5,1200,café\r-0.25,3,b c\r2,40,€\r",
        "x,Größe,name\r\r\n1.5,1200,café\n\n   \n,,\n-0.25,3,b c\r2,40,€\n\n\x1A",
        "x\tGröße\tname\n1.5\t1200\tcafé\n-0.25\t3\tb c\n2\t40\t€\n",
        "x|Größe|name\n1.5|1200|café\n-0.25|3|b c\n2|40|€\n",
        "x;Größe;name\n1,5;1200;café\n-0,25;3;b c\n2;40;€\n",
        "x;Größe;name\n1,50;1.200;café\n-0,25;3;b c\n2,00;40;€\n",
        "x;Größe;name\n1.5;1 200;café\n−0.25;3;b c\n+2;40;€\n",
        "x,Größe,name\n\"1,5\",1200,café\n\"-0,25\",3,b c\n2,40,€\n",
        "\"x\",\"Größe\",name\n\"1.5\",\"1,200\",\"café\"\n-.25,3.0,b c\n2.,4E+01,€\n",
        " x , Größe , \"name\" \n 1.5 , 1200 , café \n-0.25,\t3, \"b c\"\n2, 40, €\xC2\xA0\n",
        "x,Größe,name,\n1.5,1200,café,\n-0.25,3,b c,\n2,40,€,\n",
        "x,Größe,name\n1.5,1200,café,,\n-0.25,3,b c,,\n2,40,€,,\n",
        "sep=;\nx;Größe;name\n1.5;1200;café\n-0.25;3;b c\n2;40;€\n",
        "Sales, by \"size\"\n\nx,Größe,name\n1.5,1200,café\n-0.25,3,b c\n2,40,€\n",
        "Sales;;\nYear:;2024;\n;;\nx;Größe;name\n1,5;1200;café\n-0,25;3;b c\n2;40;€\n",
        "# made today\n# x,Größe,name\n1.5,1200,café\n# checked\n-0.25,3,b c\n2,40,€\n",
        "x;Gr\xF6\xDF\x65;name\r\n1,5;1200;caf\xE9\r\n-0,25;3;b c\r\n2;40;\x80\r\n",
        "x  Größe name\n1.5 1200   café\n  -0.25\t3 \"b c\"\n2 40 €  \n",
    };
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        check_table(*state, files[i], NULL, THE_TABLE);
}

static void utf16_is_read_with_or_without_its_mark(void **state)
{
    const char *encodings[] = {"UTF-16", "UTF-16LE", "UTF-16BE", "UTF-32"};
    write_text("utf8.csv", "x\tGröße\n1.5\t𝄞\n2\t€\n");
    for (int i = 0; i < 4; i++) {
        assert_succeeded(run_command("iconv -f UTF-8 -t %s utf8.csv > wide.csv", encodings[i]));
        assert_string_equal(dump(nn_table_read(*state, temporary_path("wide.csv"), NULL)),
                            "x|Größe/1.5|'𝄞'/2|'€'/");
    }
    assert_succeeded(run_command("gzip wide.csv"));
    assert_int_equal(nn_table_row_count(nn_table_read(*state, temporary_path("wide.csv.gz"), NULL)),
                     2);
}

static void quotes_hold_separators_quotes_and_line_ends(void **state)
{
    nn_table *table =
        parse(*state, "a,b\n\"x, \"\"y\"\"\",1\n\n\"two\r\nlines\",2\n5\" nail,3\n", NULL);
    assert_string_equal(dump(table), "a|b/'x, \"y\"'|1/'two\nlines'|2/'5\" nail'|3/");
    assert_int_equal(nn_table_line(table, 1), 4);
    assert_int_equal(nn_table_line(table, 2), 6);
}

static void a_header_is_told_from_a_row(void **state)
{
    check_table(*state, "1,2,a\n3,4,b\n", NULL, "1|2|3/1|2|'a'/3|4|'b'/");
    check_table(*state, "1,,\n3,4,5\n", NULL, "1|2|3/1|nan|nan/3|4|5/");
    check_table(*state, "0,1,y\n5,6,7\n", NULL, "0|1|y/5|6|7/");
    check_table(*state, ",a\n0,5\n1,6\n", NULL, "column 1|a/0|5/1|6/");
    check_table(*state, "pet,size\ncat,S\ndog,L\n", NULL, "pet|size/'cat'|'S'/'dog'|'L'/");
    check_table(*state, "cat,S\ndog,L\ncat,L\n", NULL, "1|2/'cat'|'S'/'dog'|'L'/'cat'|'L'/");
    check_table(*state, "x\n1.5\n2\n", NULL, "x/1.5/2/");
    nn_table_options options = {.size = sizeof options, .header = NN_HEADER_YES, .skip_lines = 1};
    check_table(*state, "7,7\n2019,2020\n1,2\n", &options, "2019|2020/1|2/");
}

static void columns_are_numbers_or_text_as_a_whole(void **state)
{
    check_table(*state, "a,b,c\n007,NA,NA\nx,2,DE\ny,,\n", NULL,
                "a|b|c/'007'|nan|'NA'/'x'|2|'DE'/'y'|nan|''/");
    nn_table_options options = {.size = sizeof options, .text = "zip", .ignore = "note, long,3"};
    check_table(*state, "zip,\"note, long\",c,d\n01234,x,1,2\n", &options, "zip|d/'01234'|2/");
}

static void decimal_marks_ignore_the_programs_locale(void **state)
{
    use_decimal_comma();
    nn_table_options given = {.size = sizeof given, .separator = ';', .decimal_mark = ','};
    nn_table *tables[] = {parse(*state, "0,125;2,5", &given), parse(*state, "0,125;2,5", NULL),
                          parse(*state, "0.125,2.5", NULL),
                          parse(*state, "0.12500000000000000000001,25e-1", NULL)};
    setlocale(LC_NUMERIC, "C");
    for (int i = 0; i < 4; i++)
        assert_string_equal(dump(tables[i]), "1|2/0.125|2.5/");
}

static void a_decimal_comma_far_down_is_found(void **state)
{
    const char *text = "a;b\n1.000;1\n";
    for (int i = 0; i < 300; i++)
        text = formatted("%s1;2\n", text);
    nn_table *table = parse(*state, formatted("%s2,5;3\n", text), NULL);
    assert_close(nn_table_number(table, 0, 0), 1000, 0);
    assert_close(nn_table_number(table, 301, 0), 2.5, 0);
}

static void what_is_wrong_or_ambiguous_is_named(void **state)
{
    static const char *const cases[][3] = {
        {"a,b\n1,2\n3,oops\n5,6\n7,8\n9,9\n", "line 3, column \"b\"", "\"oops\" is not a number"},
        {"a,b\n1,2\n3,inf\n5,6\n7,8\n", "line 3, column \"b\"", "\"inf\""},
        {"a;b\n1;1.234\n2;5\n", "line 2, column \"b\"", "a fraction or thousands"},
        {"a,b\n1,\"1,234\"\n2,5\n", "line 2, column \"b\"", "--decimal"},
        {"a;b\n1.5;2.5\n3.5;2,5\n", "line 3, column \"b\"", "decimal mark is a point"},
        {"a,b\n1,2\n3\n4,5\n", "line 3, column 2", "1 field"},
        {"a,b\n1,2\n3,4,5\n6,7\n", "line 3, column 3", "needs quotes"},
        {"a,b\n1,2\n3,\"x\n4,y\n", "line 3, column 2", "never closed"},
        {"a,b\n1,\"x\n4,\"y\"\n5,z\n", "line 2, column 2", "quote"},
        {"a,b\n0,1,2\n1,3,4\n2,5,6\n", "line 1", "2 names, but the rows have 3"},
        {"0,1,2\n5,6,7\n", "line 1", "--header"},
        {"1.5,oops\n2.5,3\n3.5,4\n", "line 1", "--header"},
        {"a,a\n1,2\n", "columns 1 and 2", "both named \"a\""},
        {"k,v\na,1\nb,2\nTotal,3\n", "line 4", "row of totals"},
        {"", "table in memory", "empty"},
        {"\n,,\n", "table in memory", "no rows"},
        {"PK\3\4....", "spreadsheet", "save it as CSV"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (parse(*state, cases[i][0], NULL))
            fail_at(HERE, "accepted: %s", cases[i][0]);
        assert_error(*state, NN_ERROR_FORMAT, cases[i][1], cases[i][2]);
    }
}

// Every short text of these characters is a number here if, and as, strtod reads all of it.
static void short_numbers_agree_with_strtod(void **state)
{
    nn_table_options options = {
        .size = sizeof options, .numbers = "x", .separator = ';', .decimal_mark = '.'};
    for (int code = 6; code < 6 * 6 * 6 * 6 * 6 * 2; code++) {
        char text[16] = "x\n";
        for (int rest = code, at = 2; rest > 1; rest /= 6)
            text[at++] = "09.-/:"[rest % 6];
        char *end;
        double want = strtod(text + 2, &end);
        nn_table *table = parse(*state, text, &options);
        assert_close(nn_table_number(table, 0, 0), *end ? NAN : want, 0);
        nn_table_destroy(table);
        nn_clear_error(*state);
    }
}

static void numbers_are_rounded_as_strtod_rounds_them(void **state)
{
    enum { COUNT = 50000, ROOM = 40 };
    char *text = calloc(COUNT + 1, ROOM);
    char *end = text + sprintf(text, "x\n");
    uint64_t seed = 1;
    for (int i = 0; i < COUNT; i++) {
        // The first numbers are short, so the table starts packed and is then widened.
        int digits = i < 1000 ? 1 + i % 7 : 1 + i % 21;
        double scale = i < 1000 ? 100 : pow(10, floor(60 * next_random(&seed)) - 30);
        end += sprintf(end, "%.*g\n", digits, (next_random(&seed) - 0.5) * scale);
    }
    nn_table *table = parse(*state, text, NULL);
    char *at = text + 2;
    for (int i = 0; i < COUNT; i++)
        assert_close(nn_table_number(table, i, 0), strtod(at, &at), 0);
    assert_int_equal(nn_table_bytes(table), 8 * COUNT);
    assert_int_equal(nn_table_bytes(parse(*state, "a,b\n1.25,x\n-3,y\n", NULL)), 16);
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(ordinary_resavings_give_the_same_table),
        CONTEXT_TEST(utf16_is_read_with_or_without_its_mark),
        CONTEXT_TEST(quotes_hold_separators_quotes_and_line_ends),
        CONTEXT_TEST(a_header_is_told_from_a_row),
        CONTEXT_TEST(columns_are_numbers_or_text_as_a_whole),
        CONTEXT_TEST(decimal_marks_ignore_the_programs_locale),
        CONTEXT_TEST(a_decimal_comma_far_down_is_found),
        CONTEXT_TEST(what_is_wrong_or_ambiguous_is_named),
        CONTEXT_TEST(short_numbers_agree_with_strtod),
        CONTEXT_TEST(numbers_are_rounded_as_strtod_rounds_them),
    };
    return RUN_TESTS(tests);
}
