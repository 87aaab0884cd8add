"""`label --tune`: finding a cheaper way to prompt that loses next to nothing, and then using it."""
