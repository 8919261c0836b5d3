// Samples from a table, the choice of a reader, and the targets.
#ifndef FIT_DATA_FROM_TABLE_H
#define FIT_DATA_FROM_TABLE_H

#include "fit/data/dataset.h"

// Whole numbers with at most FEW_CLASSES values are classes.
enum { FEW_CLASSES = 20, MAX_CLASSES = 100000 };

// Picks the reader for a file or folder, or with a NULL path for the memory, and runs it.
bool read_samples(nn_dataset *data, const char *path, spool memory, const request *asked);

// Takes the file over.
bool read_table_samples(nn_dataset *data, spool file, const request *asked);

// Whether a column only tells the rows apart. With `by_name`, only if its heading says so too.
bool is_index(const nn_table *table, int32_t column, bool by_name);

// Whether a column of text holds sentences, or names of several words that hardly repeat.
bool is_free_text(const nn_table *table, int32_t column);

// Refuses a column of text that would train without complaint but teach nothing.
bool check_words(const nn_table *table, int32_t column);

// Of those checks only this: single letters aside, "Red" beside "red" or "red." is a slip.
bool check_spellings(const nn_table *table, int32_t column);

// Has words such as "#N/A" count as empty cells, unless they are among `known`, a model's. For
// training `known` is NULL; if empty cells are an error there, so is the doubt.
bool mark_gaps(nn_dataset *data, int32_t column, const names *known);

// Fill the targets from a column of numbers, and from the table's labels as they are written.
bool take_numbers(nn_dataset *data, int32_t column);
bool take_labels(nn_dataset *data, const recipe *form, bool keeps_all);

// After take_numbers: whether they are few and repeat, as classes do.
bool are_labels(const nn_dataset *data);

// Decides the task, and for classification numbers the classes in order.
bool settle_targets(nn_dataset *data, nn_task task);

// Puts a table's inputs, which are in the order of their names, in that of a model's. With NULL
// they come as the file has them, for a network that knows no names.
bool order_columns(nn_dataset *data, const features *model_inputs);

#endif
