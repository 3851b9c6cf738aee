# The control for `residue`. Only the lab runs it.
add_service(lab-peapods-careless DEFINES PUDICA_LAB_NO_WIPE SOURCES careless.c
            ${PROJECT_SOURCE_DIR}/service/adaptive.c
            ${PROJECT_SOURCE_DIR}/service/backend_core.c ${PROJECT_SOURCE_DIR}/service/vault.c)
target_link_options(lab-peapods-careless PRIVATE LINKER:--wrap=serve)
