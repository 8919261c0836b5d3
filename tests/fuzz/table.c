// CSV and TSV in every encoding, and workbooks.
#include "fuzz.h"

#include <string.h>

static bool try_input(nn_context *nn, const uint8_t *data, size_t bytes)
{
    nn_table *table = nn_table_parse(nn, data, bytes, NULL);
    for (int64_t row = 0; row < nn_table_row_count(table); row++) {
        if (nn_table_line(table, row) <= nn_table_line(table, row - 1))
            abort();
        for (int32_t i = 0; i < nn_table_column_count(table); i++)
            if (nn_table_is_text(table, i) && strchr(nn_table_text(table, row, i), '\r'))
                abort();
    }
    nn_table_destroy(table);
    return table;
}
