// A table's texts as the token ids that a pretrained encoder takes.
#include "fit/data/token_samples.h"
#include "fit/data/from_table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct typed_token {
    int32_t id;
    int32_t type;
} typed_token;

struct token_samples {
    int32_t length;
    int32_t padding;
    size_t *starts; // of each row's tokens, and of those after the last
    typed_token *tokens;
    size_t capacity;
};

void token_samples_free(token_samples *samples)
{
    if (!samples)
        return;
    free(samples->starts);
    free(samples->tokens);
    free(samples);
}

// ---- Columns ------------------------------------------------------------------------------------

// 2 for sentences, 1 for other text.
static int32_t grade_of(const nn_table *table, int32_t column)
{
    const table_column *judged = &table->columns[column];
    return judged->kind != COLUMN_TEXT                       ? 0
           : judged->declared || is_free_text(table, column) ? 2
                                                             : 1;
}

int32_t keep_text_columns(nn_dataset *data, int32_t count)
{
    nn_table *table = data->table;
    int32_t best = 1;
    for (int32_t i = 0; i < count; i++)
        best = grade_of(table, data->inputs[i]) > best ? 2 : best;
    char kept_names[400] = "";
    int32_t kept = 0;
    for (int32_t i = 0; i < count; i++) {
        int32_t column = data->inputs[i];
        const char *name = nn_table_column_name(table, column);
        if (grade_of(table, column) < best) {
            dataset_warn(data, "column \"%.60s\" is left out, since the model reads only text",
                         name);
            continue;
        }
        append_text(kept_names, sizeof kept_names, "%s\"%s\"", kept ? ", " : "", name);
        table->columns[column].is_free_text = true;
        data->inputs[kept++] = column;
    }
    if (!kept)
        report(&data->to, NN_ERROR_FORMAT, "has no column of text for the model to read");
    else if (kept > best)
        report(&data->to, NN_ERROR_ARGUMENT,
               "the model reads one text, or a pair of sentences, and these columns hold text: %s "
               "(see --ignore)",
               kept_names);
    else if (kept == 2)
        dataset_warn(data, "the columns %s are read as a pair (see --ignore)", kept_names);
    return nn_failed(data->to.nn) ? 0 : kept;
}

// ---- Rows ---------------------------------------------------------------------------------------

static nn_tokens tokenize_row(nn_dataset *data, nn_tokenizer *tokenizer, int64_t row)
{
    nn_encode_options options;
    nn_encode_options_init(&options, sizeof options);
    options.plain = true;
    options.max_tokens = data->tokens->length;
    if (data->sample.sizes[0] == 2) {
        options.pair = nn_table_text(data->table, row, data->inputs[1]);
        options.pair_bytes = strlen(options.pair);
    }
    const char *text = nn_table_text(data->table, row, data->inputs[0]);
    nn_tokens tokens = {0};
    nn_tokenizer_encode(tokenizer, text, strlen(text), &options, &tokens, sizeof tokens);
    return tokens;
}

bool tokenize_samples(nn_dataset *data, nn_tokenizer *tokenizer, int32_t length, int32_t padding)
{
    token_samples *made = data->tokens = allocate(&data->to, 1, sizeof *made);
    if (!made)
        return false;
    *made = (token_samples){length, padding,
                            .starts = allocate(&data->to, (size_t)data->count + 1, sizeof(size_t))};
    int64_t cut = 0;
    int64_t first_cut = 0;
    for (int64_t row = 0; row < data->count && !nn_failed(data->to.nn); row++) {
        nn_tokens tokens = tokenize_row(data, tokenizer, row);
        size_t start = made->starts[row];
        made->starts[row + 1] = start + (size_t)tokens.count;
        if (!RESERVE(&data->to, made->tokens, made->capacity, made->starts[row + 1]))
            break;
        for (int64_t i = 0; i < tokens.count; i++)
            made->tokens[start + (size_t)i] = (typed_token){tokens.ids[i], tokens.type_ids[i]};
        if (tokens.dropped && !cut++)
            first_cut = row;
    }
    if (cut)
        dataset_warn(data,
                     "texts cut to their first %d tokens: %" PRId64 ", from line %" PRId64 " on",
                     length, cut, nn_table_line(data->table, first_cut));
    return !nn_failed(data->to.nn);
}

bool has_token_samples(const nn_dataset *data, int32_t length)
{
    return data->tokens && data->tokens->length == length;
}

void encode_token_sample(const nn_dataset *data, int64_t row, float *inputs)
{
    const token_samples *samples = data->tokens;
    int64_t length = samples->length;
    int64_t count = (int64_t)(samples->starts[row + 1] - samples->starts[row]);
    for (int64_t i = 0; i < length; i++) {
        typed_token token = i < count ? samples->tokens[samples->starts[row] + (size_t)i]
                                      : (typed_token){samples->padding, 0};
        inputs[TOKEN_IDS * length + i] = (float)token.id;
        inputs[TOKEN_MASK * length + i] = i < count || i == 0; // attention needs something to see
        inputs[TOKEN_TYPES * length + i] = (float)token.type;
    }
}

// 16, 32, 48, 64, 96, 128 and so on.
int64_t needed_length(const float *inputs, int64_t count, int64_t length)
{
    int64_t needed = 16;
    for (int64_t i = 0; i < count; i++) {
        const float *mask = inputs + (i * TOKEN_ROWS + TOKEN_MASK) * length;
        while (needed < length && mask[needed] != 0)
            needed += needed % 3 == 0 ? needed / 3 : needed < 32 ? needed : needed / 2;
    }
    return needed < length ? needed : length;
}
