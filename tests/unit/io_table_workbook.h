// Writes .xlsx workbooks for the tests.
#ifndef UNIT_IO_TABLE_WORKBOOK_H
#define UNIT_IO_TABLE_WORKBOOK_H

#include "io_table.h"

#include <zip.h>

#define DATE_STYLE "1"
#define MOMENT_STYLE "2"
#define TIME_STYLE "3"
#define PERCENT_STYLE "4"
#define MONEY_STYLE "5"
#define ZIP_STYLE "6"

static inline void add_member(zip_t *archive, const char *name, const char *text)
{
    zip_int64_t index =
        zip_file_add(archive, name, zip_source_buffer(archive, text, strlen(text), 0), 0);
    assert_true(index >= 0);
    zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_DEFLATE, 1);
}

// Each sheet is given as its <row> elements. They are named "Page 1" and so on, and their members
// are numbered the other way round.
static inline const char *write_workbook(const char *name, const char *properties,
                                         const char *const *sheets, int count)
{
    const char *path = temporary_path(name);
    zip_t *archive = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    assert_non_null(archive);
    const char *listed = "";
    const char *links = "<Relationship Id='a' Type='x/styles' Target='styles.xml'/>"
                        "<Relationship Id='b' Type='x/sharedStrings' Target='/xl/strings.xml'/>";
    for (int i = 0; i < count; i++) {
        listed = formatted("%s<sheet name='Page %d' sheetId='7' r:id='r%d'/>", listed, i + 1, i);
        links = formatted("%s<Relationship Id='r%d' Type='x/worksheet' Target='s/%d.xml'/>", links,
                          i, count - i);
        add_member(archive, formatted("xl/s/%d.xml", count - i),
                   formatted("<worksheet><sheetData>%s</sheetData></worksheet>", sheets[i]));
    }
    add_member(archive, "xl/workbook.xml",
               formatted("<workbook xmlns:r='r'><workbookPr %s/><sheets>%s</sheets></workbook>",
                         properties, listed));
    add_member(archive, "xl/_rels/workbook.xml.rels",
               formatted("<Relationships>%s</Relationships>", links));
    add_member(
        archive, "xl/strings.xml",
        "<x:sst xmlns:x='x'><x:si><x:t>R&amp;D</x:t></x:si>\n<x:si><x:r><x:t>東京</x:t></x:r>"
        "<x:r><x:t> west</x:t></x:r><x:rPh><x:t>トウキョウ</x:t></x:rPh></x:si></x:sst>");
    add_member(archive, "xl/styles.xml",
               "<styleSheet><numFmts><numFmt numFmtId='164' formatCode='[$-409]m/d/yy\\ h:mm;@'/>"
               "<numFmt numFmtId='165' formatCode='[Red]#,##0.00\\ \"dollars\"'/>"
               "<numFmt numFmtId='166' formatCode='00000'/></numFmts>"
               "<cellStyleXfs><xf numFmtId='14'/></cellStyleXfs>"
               "<cellXfs><xf numFmtId='0'/><xf numFmtId='14'/><xf numFmtId='164'/>"
               "<xf numFmtId='20'/><xf numFmtId='10'/><xf numFmtId='165'/><xf numFmtId='166'/>"
               "</cellXfs></styleSheet>");
    assert_int_equal(zip_close(archive), 0);
    return path;
}

#endif
