// CSV as people save it: the same table, or a message that names the cause.
#include "io_table.h"

static nn_table *parse(nn_context *nn, const char *text, const nn_table_options *options)
{
    return nn_table_parse(nn, text, strlen(text), options);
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
    check_table(*state, "2019,2020,2021\n5,3,7\n1,2,3\n", NULL, "2019|2020|2021/5|3|7/1|2|3/");
    check_table(*state, "2024\t2020\n1.5\t3\n", NULL, "2024|2020/1.5|3/");
    check_table(*state, "Sales\n\ntown,2019,2020\nA,5,3\nB,1,2\n", NULL,
                "town|2019|2020/'A'|5|3/'B'|1|2/");
    check_table(*state, "2019,2020\n1990,1995\n", NULL, "1|2/2019|2020/1990|1995/");
    check_table(*state, "2024-01,2024-02\n5,3\n1,2\n", NULL, "2024-01|2024-02/5|3/1|2/");
    check_table(*state, "25%,75%\n5,3\n1,2\n", NULL, "25%|75%/5|3/1|2/");
    check_table(*state, "1970-01-02,$3\n1970-01-03,$4\n", NULL, "1|2/86400|3/172800|4/");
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
        {"PK\3\4....", "zip archive", "cut short"},
        {"\xD0\xCF\x11\xE0....", ".xls", "save it as .xlsx"},
        {"a\tb\n1\t43.430\n2\t5\n", "line 2, column \"b\"", "a fraction or thousands"},
        {"a|b\n1|43.430\n2|5\n", "line 2, column \"b\"", "a fraction or thousands"},
        {"b\n43.430\n5\n", "line 2, column \"b\"", "a fraction or thousands"},
        {"a,b\n1,1.495 €\n2,5 €\n", "line 2, column \"b\"", "a fraction or thousands"},
        {"400,410,420\n7,3,9\n2,8,1\n", "line 1", "--header"},
        {"a,b\n1,$5\n2,$6\n3,€7\n", "line 4, column \"b\"", "\"€7\" is not in $"},
        {"a,b\n1,5%\n2,6%\n3,0.07\n", "line 4, column \"b\"", "\"0.07\" is not in %"},
        {"a,b\n1,5\n2,6 kg\n3,7\n4,8\n", "line 3, column \"b\"", "\"6 kg\" is in kg"},
        {"a,b\n1,01/02/2024\n2,03/02/2024\n", "line 2, column \"b\"", "--date-order"},
        {"a,b\n1,1-2-24\n2,3-2-24\n", "line 2, column \"b\"", "--date-order"},
        {"a,b\n1,24/01/05\n2,24/01/28\n", "line 2, column \"b\"", "--date-order"},
        {"a,b\n1,13/02/2024\n2,14/02/2024\n3,02/15/2024\n", "line 4", "another order"},
        {"a,b\n1,2023-02-27\n2,2023-02-29\n3,2023-03-01\n", "line 3", "is not a date"},
        {"a,b\n1,2023-02-27\n2,45000\n3,2023-03-01\n", "line 3", "is not a date"},
        {"a,b\n1,\x8C\xA2\n2,\x94L\n", "line 2", "--encoding"},
        {"a,b\n1,éé\n2,ééé\n3,caf\xE9\n", "line 4", "is not UTF-8"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (parse(*state, cases[i][0], NULL))
            fail_at(HERE, "accepted: %s", cases[i][0]);
        assert_error(*state, NN_ERROR_FORMAT, cases[i][1], cases[i][2]);
    }
}

static void legacy_encodings_are_told_apart(void **state)
{
    static const char *const cases[][2] = {
        {"CP1251", "Москва"},       {"KOI8-R", "Казань"},  {"CP932", "東京とりんご①"},
        {"EUC-JP", "みかんと大阪"}, {"GBK", "北京和上海"}, {"CP949", "서울 부산"},
        {"CP1252", "Malmö Århus"},  {"CP1252", "señor"},   {"CP1252", "città"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *word = cases[i][1];
        write_text("utf8.csv", formatted("x,y\n1,%s\n2,%s\n3,%s\n", word, word, word));
        assert_succeeded(run_command("iconv -f UTF-8 -t %s utf8.csv > old.csv", cases[i][0]));
        nn_table *table = nn_table_read(*state, temporary_path("old.csv"), NULL);
        assert_ok(*state);
        assert_string_equal(nn_table_text(table, 2, 1), word);
    }
    nn_table_options options = {.size = sizeof options, .encoding = "CP932"};
    check_table(*state, "a,b\n1,\x8C\xA2\n2,\x94L\n", &options, "a|b/1|'犬'/2|'猫'/");
    options.encoding = "UTF-8";
    parse(*state, "a\nb\n\xFF\n", &options);
    assert_error(*state, NN_ERROR_FORMAT, "line 3", "is not UTF-8");
    options.encoding = "Klingon";
    parse(*state, "a\n1\n", &options);
    assert_error(*state, NN_ERROR_ARGUMENT, "\"Klingon\"");
}

// The file is read in pieces of 64 KiB: each shift puts other bytes of a row on their borders.
static void a_row_may_lie_across_the_pieces_of_a_file(void **state)
{
    enum { ROWS = 4000, LONG_WORD = 200000 };
    static const char row[] = "12.5,\"é\"\"\r\n€\" ,7\r\n";
    char *text = calloc(ROWS * sizeof row + LONG_WORD + 100, 1);
    for (int shift = 0; shift < (int)sizeof row; shift++) {
        char *end = text + sprintf(text, "a,b,c%*s\r\n", shift, "");
        for (int i = 0; i < ROWS; i++)
            end = stpcpy(end, row);
        sprintf(end, "1,x%0*d,3", LONG_WORD, 0);
        nn_table *table = nn_table_read(*state, write_text("long.csv", text), NULL);
        assert_int_equal(nn_table_row_count(table), ROWS + 1);
        for (int i = 0; i < ROWS; i++) {
            assert_close(nn_table_number(table, i, 0) + nn_table_number(table, i, 2), 19.5, 0);
            assert_string_equal(nn_table_text(table, i, 1), "é\"\n€");
        }
        assert_int_equal(nn_table_line(table, ROWS), 2 + 2 * ROWS);
        assert_int_equal(strlen(nn_table_text(table, ROWS, 1)), LONG_WORD + 1);
        nn_table_destroy(table);
    }
    free(text);
}

static void a_single_column_keeps_its_empty_cells(void **state)
{
    static const char *const files[] = {"x\n1\n\n3\n", "x\r\n1\r\n\r\n3\r\n\r\n", "x\n1\n\"\"\n3",
                                        "x\r\r\n1\r\r\n \r\r\n3\r\r\n"};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        check_table(*state, files[i], NULL, "x/1/nan/3/");
    check_table(*state, "x\n\n1\n\n\"\"\n\n", NULL, "x/nan/1/nan/nan/");
}

typedef struct spelling {
    const char *text;
    double value;
} spelling;

static void check_spellings(nn_context *nn, const spelling *cases, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *text = cases[i].text;
        nn_table *table = parse(nn, formatted("a,b\n1,\"%s\"\n2,\"%s\"\n", text, text), NULL);
        if (nn_table_is_text(table, 1) || nn_table_number(table, 1, 1) != cases[i].value)
            fail_at(HERE, "%s gave %s%s", text, dump(table), nn_error_message(nn));
    }
}

static void amounts_are_numbers(void **state)
{
    static const spelling cases[] = {{"$1,495.43", 1495.43},
                                     {"$1,495", 1495},
                                     {"-$5.25", -5.25},
                                     {"$-5.25", -5.25},
                                     {"($1,200.50)", -1200.5},
                                     {"$ (7.25)", -7.25},
                                     {"$ -", 0},
                                     {"$.50", 0.5},
                                     {"1.495,43 €", 1495.43},
                                     {"1 495,43\xC2\xA0€", 1495.43},
                                     {"£0.99", 0.99},
                                     {"R$ 12,50", 12.5},
                                     {"CHF 1'495.45", 1495.45},
                                     {"12.5 EUR", 12.5},
                                     {"₹1,23,456.50", 123456.5},
                                     {"Rs.50", 50},
                                     {"12%", 0.12},
                                     {"-0.7 %", -0.007},
                                     {"12,5%", 0.125},
                                     {"+3%", 0.03},
                                     {"72.5 kg", 72.5},
                                     {"−4°C", -4},
                                     {"36 months", 36}};
    check_spellings(*state, cases, sizeof cases / sizeof *cases);
    check_table(*state, "a,b,c\n$5,5%,3.5\n6,0,(2.5)\n", NULL, "a|b|c/5|0.05|3.5/6|0|-2.5/");
}

// 1709164800 is `date -ud 2024-02-29 +%s`.
static void dates_and_times_are_seconds(void **state)
{
    enum { DAY = 1709164800, LATER = DAY + 13 * 3600 + 5 * 60 };
    static const spelling cases[] = {{"2024-02-29", DAY},
                                     {"2024/2/29", DAY},
                                     {"29.02.2024", DAY},
                                     {"29/2/2024", DAY},
                                     {"2/29/2024", DAY},
                                     {"02-29-24", DAY},
                                     {"29-Feb-24", DAY},
                                     {"29FEB2024", DAY},
                                     {"Thursday, February 29th, 2024", DAY},
                                     {"2024年2月29日", DAY},
                                     {"2024-02", DAY - 28 * 86400},
                                     {"Feb 2024", DAY - 28 * 86400},
                                     {"1969-12-31", -86400},
                                     {"2024-02-29 13:05", LATER},
                                     {"2024-02-29T13:05:07.250Z", LATER + 7.25},
                                     {"2024-02-29T14:35:00+01:30", LATER},
                                     {"2/29/2024 1:05 PM", LATER},
                                     {"Thu, 29 Feb 2024 08:05:00 -0500", LATER},
                                     {"Thu Feb 29 13:05:00 UTC 2024", LATER},
                                     {"13:05:09", LATER - DAY + 9},
                                     {"12:30 am", 1800}};
    check_spellings(*state, cases, sizeof cases / sizeof *cases);
    check_table(*state, "a\n19700102\n19700103\n19700201\n", NULL, "a/86400/172800/2678400/");
}

static void the_order_of_a_date_comes_from_evidence_or_the_option(void **state)
{
    check_table(*state, "a\n01/02/1970\n13/01/1970\n", NULL, "a/2678400/1036800/");
    check_table(*state, "a\n01/02/1970\n01/13/1970\n", NULL, "a/86400/1036800/");
    check_table(*state, "a,b\n01/02/1970,01/13/1970\n", NULL, "a|b/86400|1036800/");
    nn_table_options options = {.size = sizeof options, .date_order = NN_DATE_MDY};
    check_table(*state, "a\n01/02/1970\n", &options, "a/86400/");
    parse(*state, "a\n01/02/1970\n13/01/1970\n", &options);
    assert_error(*state, NN_ERROR_FORMAT, "line 3", "--date-order");
    options.date_order = NN_DATE_YMD;
    check_table(*state, "a\n70/01/02\n", &options, "a/86400/");
}

static void codes_stay_text(void **state)
{
    check_table(*state, "a,b\n1.1,0.5\n1.10,0.50\n1.1,0.5\n", NULL,
                "a|b/'1.1'|0.5/'1.10'|0.5/'1.1'|0.5/");
    check_table(*state, "zip,long,month\n10001,12345678901234567,01\n00501,12345678901234568,12\n",
                NULL,
                "zip|long|month/'10001'|'12345678901234567'|1/'00501'|'12345678901234568'|12/");
    check_table(*state, "a,b,c,d\n2 GB,3A,(1),1.2.3\n512 MB,4A,(2),1.2.4\n", NULL,
                "a|b|c|d/'2 GB'|'3A'|'(1)'|'1.2.3'/'512 MB'|'4A'|'(2)'|'1.2.4'/");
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
        CONTEXT_TEST(legacy_encodings_are_told_apart),
        CONTEXT_TEST(a_row_may_lie_across_the_pieces_of_a_file),
        CONTEXT_TEST(a_single_column_keeps_its_empty_cells),
        CONTEXT_TEST(amounts_are_numbers),
        CONTEXT_TEST(dates_and_times_are_seconds),
        CONTEXT_TEST(the_order_of_a_date_comes_from_evidence_or_the_option),
        CONTEXT_TEST(codes_stay_text),
        CONTEXT_TEST(short_numbers_agree_with_strtod),
        CONTEXT_TEST(numbers_are_rounded_as_strtod_rounds_them),
    };
    return RUN_TESTS(tests);
}
