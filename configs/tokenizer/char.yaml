# One token per character of the training split, and one for all others.
{}
