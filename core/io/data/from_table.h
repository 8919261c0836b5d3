// Samples from a table, the choice of a reader, and the targets.
#ifndef IO_DATA_FROM_TABLE_H
#define IO_DATA_FROM_TABLE_H

#include "data/dataset.h"

// Picks the reader for a file or folder, or with a NULL path for the memory, and runs it.
bool read_samples(nn_dataset *data, const char *path, input memory, const request *asked);

// Takes the file over.
bool read_table_samples(nn_dataset *data, input file, const request *asked);

// Refuses a column that would train without complaint but teach nothing, such as dates or IDs.
bool check_column(const nn_table *table, int32_t column, bool only_input);

// Decides the task, and for classification numbers the classes in order.
bool settle_targets(nn_dataset *data, nn_task task);

#endif
