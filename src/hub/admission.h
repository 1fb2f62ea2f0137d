#include "hub/connection.h"
