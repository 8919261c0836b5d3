// Samples from arrays and from picture files. A reader that is given a file takes it over.
#ifndef FIT_DATA_FROM_ARRAYS_H
#define FIT_DATA_FROM_ARRAYS_H

#include "fit/data/dataset.h"

bool read_array_samples(nn_dataset *data, spool file, const char *path, const request *asked);
bool read_one_picture(nn_dataset *data, spool file, const request *asked);
bool read_picture_folder(nn_dataset *data, const char *folder, const request *asked);
bool take_arrays(nn_dataset *data, const nn_array *x[PARTS], const nn_array *y[PARTS],
                 const request *asked);

// The same from the entries of sets that the dataset keeps. keep_arrays gives NULL on failure.
bool take_entries(nn_dataset *data, const array_entry *x[PARTS], const array_entry *y[PARTS],
                  const request *asked);
nn_arrays *keep_arrays(nn_dataset *data, nn_arrays *arrays);

// Returns false, with no failure, if the folder holds no IDX file.
bool read_idx_folder(nn_dataset *data, const char *folder, const request *asked);

// Has pictures, in files or in arrays, fitted in this form to [channels, height, width] from now
// on. A size below 1 stays, and so does a size that the user gave. Other samples are left alone.
bool reshape_pictures(nn_dataset *data, nn_shape sample, const picture_form *form);

static inline bool is_grey_or_rgb(nn_shape sample)
{
    return sample.rank == 3 && (sample.sizes[0] == 1 || sample.sizes[0] == 3);
}

// Widens what picture_fit made of one of the dataset's samples.
void planes_to_values(const nn_dataset *data, const void *planes, double *values);

// Lists the paths of a folder's pictures, with their classes and parts.
bool find_pictures(nn_dataset *data, const char *path, const request *asked);

// The entries of a folder that are not hidden, in byte order.
bool list_folder(const reporter *to, const char *folder, names *entries);

#endif
