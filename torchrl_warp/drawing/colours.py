"""The built-in pictures' colours. RED, BLUE and YELLOW stay apart for colour-blind viewers."""

BACKGROUND, SURFACE, OUTLINE = "#10151f", "#1b2333", "#344057"
MUTED, WHITE = "#76839c", "#e6ebf5"
RED, BLUE, YELLOW, GREEN = "#ff5d47", "#3cb9fc", "#ffe14d", "#4fd99b"
