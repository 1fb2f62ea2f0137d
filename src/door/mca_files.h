/* The MCA parameter files of Open MPI, PRRTE and libpmix, in which users and sites keep settings.
 */
#ifndef MDX_DOOR_MCA_FILES_H
#define MDX_DOOR_MCA_FILES_H

#include "base/buffer.h"

#include <limits.h>

/* The name of what a file's "-x NAME=VALUE" asks for. Its value is "NAME=VALUE". */
#define MDX_MCA_EXPORT "-x"

/* OVERRIDE is the site's file whose values beat even the variables. */
enum mdx_mca_files { MDX_MCA_OPEN_MPI, MDX_MCA_OVERRIDE, MDX_MCA_PRRTE, MDX_MCA_PMIX };

struct mdx_mca_param {
    const char *name, *value, *file;
};

/* Appends the site's parameters and then the user's, so that the last of a name holds. `library`
 * is a file in the installation's lib folder, or empty for the installation in PATH. A file that
 * cannot be opened sets nothing, as for Open MPI. */
MDX_MUST_USE modex_status_t mdx_mca_read(struct mdx_buffer *params, enum mdx_mca_files which,
                                         const char *library);
/* Open MPI always installs the site's file, so without one we have missed its folder. */
bool mdx_mca_finds_sites_params(const char *library);
/* The one that mpirun reads unless told otherwise. It lies beside the site's parameters. */
bool mdx_mca_find_host_file(enum mdx_mca_files which, const char *library, char path[PATH_MAX]);
/* Appends NAME=VALUE if it starts with `prefix`, which is dropped. `origin` stands for its file. */
void mdx_mca_add_variable(struct mdx_buffer *params, struct mdx_span variable, const char *prefix,
                          const char *origin);
/* `param` borrows from `params`. */
MDX_MUST_USE bool mdx_mca_next(struct mdx_span *params, struct mdx_mca_param *param);
bool mdx_mca_sets(struct mdx_span params, const char *name);

#endif
