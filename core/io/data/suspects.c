// Columns that would train without complaint but teach nothing: dates, IDs, numbers with units.
#include "data/from_table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Fewer rows than FEW_ROWS may all differ by chance. Up to FEW_WORDS such as "2 GB" do as
// categories.
enum { FEW_ROWS = 10, FEW_WORDS = 10, MAX_CATEGORIES = 1000, JUDGED_WORDS = 1000 };

static bool is_letter(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

static bool is_month(span word)
{
    static const char *const months[] = {"january",   "february", "march",    "april",
                                         "may",       "june",     "july",     "august",
                                         "september", "october",  "november", "december"};
    for (int32_t i = 0; i < COUNT_OF(months); i++) {
        char start[10] = "";
        strncat(start, months[i], word.length < sizeof start ? word.length : 0);
        if (word.length >= 3 && span_resembles(word, start))
            return true;
    }
    return false;
}

// The text's outline: 9 for a run of one or two digits, Y for four, N for another length, M for a
// month and A for any other word.
static short_text outline(const char *text)
{
    short_text result = {""};
    for (size_t used = 0; *text && used + 1 < sizeof result.text; used++) {
        size_t length = 1;
        if (is_digit(*text)) {
            length = strspn(text, "0123456789");
            result.text[used] = length <= 2 ? '9' : length == 4 ? 'Y' : 'N';
        } else if (is_letter(*text)) {
            while (is_letter(text[length]))
                length++;
            result.text[used] = is_month((span){text, length}) ? 'M' : 'A';
        } else {
            result.text[used] = *text;
        }
        text += length;
    }
    return result;
}

static bool looks_like_date(const char *text)
{
    static const char *const starts[] = {"Y-9",   "Y/9",    "Y.9.9",  "9/9/", "9.9.Y", "9.9.9",
                                         "9-9-Y", "9-9-9",  "9/Y",    "9:9",  "9 M",   "9-M",
                                         "9. M",  "9MY",    "M 9",    "M Y",  "M-9",   "M-Y",
                                         "M. 9",  "A, 9 M", "A, M 9", "A M 9"};
    short_text form = outline(text);
    for (int32_t i = 0; i < COUNT_OF(starts); i++)
        if (strncmp(form.text, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

// A number with a currency before it, a unit after it, or brackets around it.
static bool looks_like_quantity(const char *text)
{
    const char *first = text + strcspn(text, "0123456789");
    const char *last = first + strlen(first);
    while (last > first && !is_digit(last[-1]))
        last--;
    bool lettered = first > text && is_letter(first[-1]); // a code, such as B12
    span digits = {first, (size_t)(last - first)};
    number parsed;
    return first - text <= 4 && !lettered && strlen(last) <= 8 &&
           (parse_number(digits, '.', &parsed) || parse_number(digits, ',', &parsed));
}

static bool most_words(const names *words, bool (*test)(const char *))
{
    int32_t judged = words->count < JUDGED_WORDS ? words->count : JUDGED_WORDS;
    int32_t passed = 0;
    for (int32_t i = 0; i < judged; i++)
        passed += test(names_at(words, i));
    return passed > judged * 3 / 4;
}

static int64_t first_row_with(const nn_table *table, int32_t column, int32_t word)
{
    int64_t row = 0;
    while (row + 1 < table->rows && table_cell(table, row, column) != word)
        row++;
    return row;
}

static bool refuse_word(const nn_table *table, int32_t column, int32_t word, const char *cause)
{
    return BAD_FILE(&table->to, "line %" PRId64 ", column \"%s\": \"%.*s\" %s",
                    nn_table_line(table, first_row_with(table, column, word)),
                    nn_table_column_name(table, column),
                    SHOWN(span_of(names_at(&table->columns[column].words, word))), cause);
}

// Single letters aside, "Red" beside "red" or "red." is a slip of the keyboard.
static bool check_spellings(const nn_table *table, int32_t column)
{
    const names *words = &table->columns[column].words;
    names folded = {0};
    bool good = true;
    for (int32_t i = 0; good && i < words->count; i++) {
        char *word = copy_text(&table->to, names_at(words, i));
        size_t length = word ? strlen(word) : 0;
        for (size_t j = 0; length > 1 && j < length; j++)
            word[j] = (char)(is_letter(word[j]) ? word[j] | 0x20 : word[j]);
        length -= length > 1 && word[length - 1] == '.';
        int32_t earlier = word ? names_add(&table->to, &folded, (span){word, length}) : -1;
        short_text cause = {""};
        if (earlier >= 0 && earlier < i)
            append_text(cause.text, sizeof cause.text,
                        "is also written \"%.*s\": mend one, or see --categorical to keep both",
                        SHOWN(span_of(names_at(words, earlier))));
        good = earlier == i || (earlier >= 0 && refuse_word(table, column, i, cause.text));
        free(word);
    }
    names_free(&folded);
    return good;
}

static bool check_words(const nn_table *table, int32_t column)
{
    const names *words = &table->columns[column].words;
    if (most_words(words, looks_like_date))
        return refuse_word(table, column, 0,
                           "looks like a date or a time: turn the column into numbers, or see "
                           "--ignore and --categorical");
    if (words->count > FEW_WORDS && most_words(words, looks_like_quantity))
        return refuse_word(table, column, 0,
                           "looks like a number with a unit: keep only the numbers, or see "
                           "--ignore and --categorical");
    if (words->count >= FEW_ROWS && words->count > table->rows * 3 / 4)
        return refuse_word(table, column, 0,
                           "looks like an ID or free text, since nearly every row differs (see "
                           "--ignore)");
    if (words->count > MAX_CATEGORIES)
        return refuse_word(table, column, 0,
                           "is one of over 1000 different texts (see --ignore and --categorical)");
    return check_spellings(table, column);
}

// ---- Numbers ------------------------------------------------------------------------------------

static bool is_named_like_id(const nn_table *table, int32_t column)
{
    static const char *const whole[] = {"id", "index", "no", "no.", "nr", "#", "row", "unnamed: 0"};
    const char *name = nn_table_column_name(table, column);
    size_t length = strlen(name);
    bool ends_in_id =
        length > 2 && has_suffix(name, "id") &&
        (!is_letter(name[length - 3]) || (name[length - 2] == 'I' && name[length - 3] >= 'a'));
    return ends_in_id || span_is_among(span_of(name), whole, COUNT_OF(whole));
}

static bool is_compact_date(double value)
{
    int32_t date = value >= 19000101 && value <= 21001231 ? (int32_t)value : 0;
    return date / 100 % 100 >= 1 && date / 100 % 100 <= 12 && date % 100 >= 1 && date % 100 <= 31;
}

static bool all_differ(const nn_table *table, int32_t column)
{
    enum { JUDGED_ROWS = 100000 };
    names seen = {0};
    bool differ = true;
    for (int32_t row = 0; differ && row < table->rows && row < JUDGED_ROWS; row++) {
        double value = table_cell(table, row, column);
        differ = names_add(&table->to, &seen, (span){(const char *)&value, sizeof value}) == row;
    }
    names_free(&seen);
    return differ;
}

static bool refuse_numbers(const nn_table *table, int32_t column, const char *cause)
{
    return BAD_FILE(&table->to,
                    "line %" PRId64 ", column \"%s\": %s looks like %s (see --ignore, or --numeric "
                    "to learn from it)",
                    nn_table_line(table, 0), nn_table_column_name(table, column),
                    exact_text(table_cell(table, 0, column)).text, cause);
}

static bool check_numbers(const nn_table *table, int32_t column, bool only_input)
{
    double low = INFINITY;
    double high = -INFINITY;
    bool dates = true;
    for (int64_t row = 0; row < table->rows; row++) {
        double value = table_cell(table, row, column);
        if (value != floor(value))
            return true;
        low = value < low ? value : low;
        high = value > high ? value : high;
        dates = dates && is_compact_date(value);
    }
    if (dates && table->rows > 2)
        return refuse_numbers(table, column, "a date");
    bool counts = high - low + 1 == (double)table->rows && table->rows >= FEW_ROWS && !only_input;
    bool named = is_named_like_id(table, column) && table->rows > 2;
    if ((counts || named) && all_differ(table, column))
        return refuse_numbers(table, column, "an ID or a row number, since every row differs");
    return !nn_failed(table->to.nn);
}

bool check_column(const nn_table *table, int32_t column, bool only_input)
{
    const table_column *checked = &table->columns[column];
    if (checked->declared)
        return true;
    return checked->text ? check_words(table, column) : check_numbers(table, column, only_input);
}
