"""Operations on every sample or cell, each with a portable body and tuned implementations."""
