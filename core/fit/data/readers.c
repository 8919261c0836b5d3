// The choice of a reader for a file or a folder.
#include "fit/data/from_arrays.h"
#include "fit/data/from_table.h"
#include "formats/pictures/picture.h"
#include "formats/table/workbook.h"

#include <sys/stat.h>

static bool read_file(nn_dataset *data, spool file, const char *path, const request *asked)
{
    if (!spool_gunzip(&data->to, &file)) {
        spool_close(&file);
        return false;
    }
    if (picture_recognize(&file))
        return read_one_picture(data, file, asked);
    if (arrays_recognize(&file) && !workbook_recognize(&file))
        return read_array_samples(data, file, path, asked);
    return read_table_samples(data, file, asked);
}

bool read_samples(nn_dataset *data, const char *path, spool file, const request *asked)
{
    struct stat status;
    if (path && stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return read_idx_folder(data, path, asked) ||
               (!nn_failed(data->to.nn) && read_picture_folder(data, path, asked));
    return (file.memory || spool_open(&data->to, path, &file)) &&
           read_file(data, file, path, asked);
}
