// Columns that would train without complaint but teach nothing, and words that stand for no value.
#include "fit/data/free_text.h"
#include "fit/data/from_table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Fewer rows than FEW_ROWS may all differ by chance. Up to FEW_WORDS such as "2 GB" do as
// categories.
enum { FEW_ROWS = 10, FEW_WORDS = 10, MAX_CATEGORIES = 1000, JUDGED_WORDS = 1000 };

static bool is_gap(const table_column *column, int32_t word)
{
    return column->gaps && column->gaps[word];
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

// ---- Words that stand for no value --------------------------------------------------------------

// As R, pandas, databases and spreadsheets write them. "Na" is sodium, and "Nan" a name.
static bool is_marker(const char *word)
{
    static const char *const markers[] = {"NA",  "na",   "N/A", "n/a",  "N/a",   "n.a.", "N.A.",
                                          "NaN", "nan",  "NAN", "<NA>", "NULL",  "null", "\\N",
                                          "NaT", "#N/A", "#NA", "#NV",  "#NAME?"};
    for (int32_t i = 0; i < COUNT_OF(markers); i++)
        if (strcmp(word, markers[i]) == 0)
            return true;
    return *word == '#' && word[1] >= 'A' && word[1] <= 'Z' && has_suffix(word, "!");
}

// What the other words of a column are like.
typedef struct company {
    int32_t count;
    bool codes;   // each is two capitals, as with countries
    bool numbers; // each is a number
    bool signs;   // none has a letter or a digit
} company;

static company company_of(const names *words)
{
    company others = {0, true, true, true};
    for (int32_t i = 0; i < words->count; i++) {
        const char *word = names_at(words, i);
        number parsed;
        if (is_marker(word) || means_missing(span_of(word)))
            continue;
        others.count++;
        others.codes &= strspn(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == 2 && !word[2];
        others.numbers &= parse_number(span_of(word), '.', &parsed);
        others.signs &= !is_ascii_letter(*word) && !is_digit(*word) && !(*word & 0x80);
    }
    return others;
}

// "?" and "-" may well be an input's category, and "None" a class; but no class is called "?".
static bool stands_for_nothing(const char *word, company others, bool is_label)
{
    enum { FEW_CODES = 3 };
    if (strcmp(word, "NA") == 0 && others.codes && others.count >= FEW_CODES)
        return false;
    if (is_marker(word))
        return true;
    return others.count && means_missing(span_of(word)) &&
           (others.numbers || (is_label && !others.signs && !is_ascii_letter(*word)));
}

bool mark_gaps(nn_dataset *data, int32_t column, const names *known)
{
    nn_table *table = data->table;
    table_column *marked = &table->columns[column];
    company others = company_of(known ? known : &marked->words);
    for (int32_t i = 0; i < marked->words.count; i++) {
        const char *word = names_at(&marked->words, i);
        if (!stands_for_nothing(word, others, column == table->labels) ||
            (known && names_find(known, span_of(word)) >= 0))
            continue;
        if (!known && data->missing == NN_MISSING_ERROR)
            return refuse_word(table, column, i,
                               "looks like a missing value (see --missing, or --categorical to "
                               "keep it as text)");
        if (!marked->gaps)
            marked->gaps = allocate(&data->to, (size_t)marked->words.count, sizeof *marked->gaps);
        if (!marked->gaps)
            return false;
        marked->gaps[i] = true;
    }
    return true;
}

// ---- Text ---------------------------------------------------------------------------------------

// Such as "12 janv. 2024" or "25:30": two numbers and little else, one a year or with a colon.
static bool looks_like_date(const char *text)
{
    enum { LONGEST_DATE = 40 };
    int numbers = 0;
    bool dated = false;
    for (const char *at = text; *(at += strcspn(at, "0123456789")); numbers++) {
        size_t length = strspn(at, "0123456789");
        dated |= length == 4 && (strncmp(at, "19", 2) == 0 || strncmp(at, "20", 2) == 0);
        at += length;
        dated |= length <= 2 && *at == ':';
    }
    return numbers > 1 && dated && strlen(text) <= LONGEST_DATE;
}

static bool looks_like_quantity(const char *text)
{
    const char *first = text + strcspn(text, "0123456789");
    const char *last = first + strlen(first);
    while (last > first && !is_digit(last[-1]))
        last--;
    bool lettered = first > text && is_ascii_letter(first[-1]); // a code, such as B12
    span digits = {first, (size_t)(last - first)};
    number parsed;
    return (first > text || *last) && first - text <= 4 && !lettered && strlen(last) <= 8 &&
           (parse_number(digits, '.', &parsed) || parse_number(digits, ',', &parsed));
}

// Such as "00017" or "INV-17".
static bool looks_like_serial(const char *text)
{
    return *text && is_digit(text[strlen(text) - 1]) && !strpbrk(text, " :.,/");
}

static bool most_words(const names *words, bool (*test)(const char *))
{
    int32_t judged = words->count < JUDGED_WORDS ? words->count : JUDGED_WORDS;
    int32_t passed = 0;
    for (int32_t i = 0; i < judged; i++)
        passed += test(names_at(words, i));
    return passed > judged * 3 / 4;
}

static bool nearly_all_differ(const nn_table *table, int32_t column)
{
    const table_column *judged = &table->columns[column];
    int64_t rows = judged->full_at ? judged->full_at : table->rows;
    return judged->words.count >= FEW_ROWS && judged->words.count > rows * 3 / 4;
}

bool check_spellings(const nn_table *table, int32_t column)
{
    const table_column *checked = &table->columns[column];
    const names *words = &checked->words;
    int32_t *owners = allocate(&table->to, (size_t)words->count, sizeof *owners);
    names plain = {0};
    bool good = owners != NULL;
    for (int32_t i = 0; good && i < words->count; i++) {
        span word = span_of(names_at(words, i));
        word.length -= word.length > 1 && word.text[word.length - 1] == '.' &&
                       !is_digit(word.text[word.length - 2]);
        int32_t before = plain.count;
        if (is_gap(checked, i))
            continue;
        int32_t index = names_add_plain(&table->to, &plain, word);
        good = index == before;
        if (good) {
            owners[index] = i;
        } else if (index >= 0) {
            short_text cause = format_short(
                "is also written \"%.*s\": mend one, or see --categorical to keep both",
                SHOWN(span_of(names_at(words, owners[index]))));
            refuse_word(table, column, i, cause.text);
        }
    }
    names_free(&plain);
    free(owners);
    return good;
}

// The worse the texts would do as categories, the fewer words they need.
bool is_free_text(const nn_table *table, int32_t column)
{
    const names *texts = &table->columns[column].words;
    bool several = texts->count > FEW_WORDS;
    if (table->columns[column].full_at ||
        (several && (most_words(texts, looks_like_date) || most_words(texts, looks_like_quantity))))
        return false;
    bool too_many = nearly_all_differ(table, column) || texts->count > MAX_CATEGORIES;
    return mean_word_count(&table->to, texts) >= (too_many ? 2 : several ? 3 : 5);
}

bool check_words(const nn_table *table, int32_t column)
{
    const names *words = &table->columns[column].words;
    const char *cause = NULL;
    if (words->count > FEW_WORDS && most_words(words, looks_like_date))
        cause = "looks like a date or a time, in a form that is not known: write it as 2024-01-31 "
                "or 23:59:00, or see --ignore and --categorical";
    else if (words->count > FEW_WORDS && most_words(words, looks_like_quantity))
        cause = "looks like a number with a unit, but not all cells have the same known one: keep "
                "only the numbers, or see --ignore and --categorical";
    else if (nearly_all_differ(table, column))
        cause = "looks like an ID, since nearly every row differs (see --ignore)";
    else if (words->count > MAX_CATEGORIES)
        cause = "is one of over 1000 different texts (see --ignore, --categorical and --numeric)";
    return cause ? refuse_word(table, column, 0, cause) : check_spellings(table, column);
}

// ---- Indices ------------------------------------------------------------------------------------

// pandas writes its index with no name, and reads that back as "Unnamed: 0".
static bool is_pandas_index(const nn_table *table, int32_t column)
{
    const table_column *judged = &table->columns[column];
    return (judged->unnamed && judged->position == 0) ||
           has_prefix(nn_table_column_name(table, column), "Unnamed: 0");
}

// Whether the name is one of the words, or ends in one as "user_id" and "userId" do.
static bool ends_in_word(const char *name, const char *const *words, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        if (!has_suffix(name, words[i]))
            continue;
        const char *start = name + strlen(name) - strlen(words[i]);
        if (start == name || !is_ascii_letter(start[-1]) || (*start <= 'Z' && start[-1] >= 'a'))
            return true;
    }
    return false;
}

static bool is_named_like_id(const nn_table *table, int32_t column)
{
    static const char *const whole[] = {"index", "row", "level_0", "key", "number", "serial"};
    static const char *const ends[] = {"id", "uuid", "idx", "no", "no.", "nr", "nr.", "#"};
    const char *name = nn_table_column_name(table, column);
    return is_pandas_index(table, column) || ends_in_word(name, ends, COUNT_OF(ends)) ||
           span_is_among(span_of(name), whole, COUNT_OF(whole));
}

static bool is_named_like_time(const nn_table *table, int32_t column)
{
    static const char *const ends[] = {"year", "years", "month", "week", "day",       "days",
                                       "hour", "hours", "age",   "time", "timestamp", "t"};
    return ends_in_word(nn_table_column_name(table, column), ends, COUNT_OF(ends));
}

// The first rows of a column of numbers, for as long as they are whole and all differ.
typedef struct run {
    bool whole;
    bool differ;
    bool turns; // it neither only rises nor only falls
    double count;
    double low;
    double high;
    double divisor; // of all their differences
} run;

static double common_divisor(double a, double b)
{
    while (b > 0) {
        double rest = fmod(a, b);
        a = b;
        b = rest;
    }
    return a;
}

static run follow_run(const nn_table *table, int32_t column)
{
    enum { JUDGED_ROWS = 100000 };
    run found = {true, true, .low = INFINITY, .high = -INFINITY};
    names seen = {0};
    double last = NAN;
    double step = 0;
    for (int64_t row = 0; found.whole && found.differ && row < table->rows && row < JUDGED_ROWS;
         row++) {
        double value = table_cell(table, row, column);
        if (isnan(value))
            continue;
        int32_t before = seen.count;
        found.whole = value == floor(value);
        found.differ = names_add(&table->to, &seen, (span){(char *)&value, sizeof value}) == before;
        found.low = fmin(found.low, value);
        found.high = fmax(found.high, value);
        if (before) {
            found.turns |= (value - last) * step < 0;
            step = value - last;
            found.divisor = common_divisor(fabs(step), found.divisor);
        }
        last = value;
    }
    found.count = seen.count;
    names_free(&seen);
    return found;
}

// Among n measurements in a range of r, about n² / 2r pairs are equal. If many should be and none
// is, the numbers were handed out. Less is asked of numbers that come in order. Steps of 5 or 10
// are a grid that someone chose.
static bool is_running_number(run found)
{
    enum { PAIRS_IN_ORDER = 2, PAIRS = 7 };
    double range = found.high - found.low + 1;
    double pairs = found.count * found.count / (2 * range);
    return found.count >= FEW_ROWS && found.divisor == 1 &&
           (range == found.count || pairs >= (found.turns ? PAIRS : PAIRS_IN_ORDER));
}

bool is_index(const nn_table *table, int32_t column, bool by_name)
{
    const table_column *judged = &table->columns[column];
    bool named = is_named_like_id(table, column);
    if (judged->declared || judged->kind > COLUMN_TEXT || (by_name && !named))
        return false;
    if (judged->kind == COLUMN_TEXT)
        return (named && judged->words.count == table->rows) ||
               (nearly_all_differ(table, column) &&
                (named || (most_words(&judged->words, looks_like_serial) &&
                           !most_words(&judged->words, looks_like_date))));
    run found = follow_run(table, column);
    if (!found.whole || is_pandas_index(table, column))
        return found.whole;
    return found.differ && (named ? found.count > 2
                                  : is_running_number(found) && !is_named_like_time(table, column));
}
