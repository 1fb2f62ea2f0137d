#include "base/inet.h"
