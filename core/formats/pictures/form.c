// Picture forms: carrying one on, and storing it with a model.
#include "formats/pictures/form.h"

picture_form picture_form_continued(const picture_form *trained, const picture_form *fresh)
{
    picture_form form = *trained;
    form.aligned = true;
    if (fresh->shade)
        form.shade = fresh->shade;
    if (!picture_form_is_deep(trained)) {
        form.black = fresh->black;
        form.white = fresh->white;
    }
    return form;
}

bool picture_forms_equal(const picture_form *a, const picture_form *b)
{
    return a->crop == b->crop && a->black == b->black && a->white == b->white &&
           a->shade == b->shade && a->opacity == b->opacity && a->aligned == b->aligned &&
           a->resizes_arrays == b->resizes_arrays && a->other_filter == b->other_filter;
}

json_t *picture_form_to_json(const picture_form *form)
{
    return json_pack("{s:f, s:[ff], s:f, s:b, s:b, s:b}", "crop", form->crop, "levels", form->black,
                     form->white, "shade", form->shade, "opacity", form->opacity, "aligned",
                     form->aligned, "resizes_arrays", form->resizes_arrays);
}

bool picture_form_from_json(const reporter *to, json_t *description, picture_form *form)
{
    static const double SMALLEST_CROP = 0.1;
    *form = (picture_form){0};
    int opacity = 0;
    int aligned = 0;
    int resizes_arrays = 0;
    bool good = !description ||
                json_unpack(description, "{s:F, s:[FF!], s:F, s:b, s:b, s:b}", "crop", &form->crop,
                            "levels", &form->black, &form->white, "shade", &form->shade, "opacity",
                            &opacity, "aligned", &aligned, "resizes_arrays", &resizes_arrays) == 0;
    form->opacity = opacity;
    form->aligned = aligned;
    form->resizes_arrays = resizes_arrays;
    good = good && (form->crop == 0 || (form->crop >= SMALLEST_CROP && form->crop <= 1)) &&
           form->black <= form->white && form->shade >= 0 && form->shade <= UINT8_MAX;
    return good || BAD_FILE(to, "its description of how pictures are fitted is malformed");
}
