#pragma once

#include "hetu/graph/node.h"
