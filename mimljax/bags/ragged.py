"""The container for bags of different sizes."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, overload

import numpy as np

from mimljax.bags import checks, packing
from mimljax.bags.batching import Batch, Packed, Source
from mimljax.bags.known import check_listed, known_columns
from mimljax.bags.labels import dense, is_missing, parse
from mimljax.bags.layout import Demand
from mimljax.bags.rows import as_rows
from mimljax.bags.sound import Events, Sound


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bags:
    """Bags of different sizes, as one flat array of instances with offsets.

    Build them with `Bags.from_list`, `Bags.from_arrays` or `read_bags`, which check their input.
    `bags[3]` is one bag's instances. A slice, a mask or a list of positions gives `Bags`.
    Each argument is also a read-only attribute. `C` is the number of classes.

    Args:
        instances: `[instances, features...]`, bag after bag. If `read_bags` left them on disk, it
            is an array that reads the rows that are asked for.
        offsets: Integer `[bags + 1]`. Bag b is `instances[offsets[b]:offsets[b + 1]]`.
        ids: A distinct name for each bag.
        labels: Boolean `[bags, C]`, or None for bags without labels. It is false where `unknown`.
        unknown: Boolean `[bags, C]`: nobody checked this bag for the class. The attribute is
            None only if `labels` is.
        class_names: The `C` classes, in the order of the columns of `labels`.
        feature_names: A name for each feature, or None.
        truth: `[instances]` or None. For scoring only: each instance's class name, `"novel"`, or
            None where it is unknown.
        known: Instance labels to train on, in the form of `truth`; `"not jay"` rules out one
            class. These instances are never scored.
        columns: Text carried beside each instance, such as its start time or site: an
            `[instances]` array for each name.
        source_rows: `[instances]` or None: each instance's position in the file that it was read
            from.
        sound: For bags that were read from sound files, how those were encoded and where they are.
        true_events: For scoring only: the timed events of a `truth_file`, or None.
        member_column: If `join_by` made these bags, the carried column that names each instance's
            own slide or recording.

    Examples:
        >>> import numpy as np
        >>> import mimljax
        >>> arrays = [np.ones((2, 3)), np.ones((5, 3)), np.ones((1, 3))]
        >>> bags = mimljax.Bags.from_list(arrays, [{"wren"}, {"wren", "jay"}, set()])
        >>> bags.class_names, bags.labels.astype(int).tolist()
        (('jay', 'wren'), [[0, 1], [1, 1], [0, 0]])
        >>> bags[1].shape
        (5, 3)
        >>> bags[bags.sizes > 1]
        Bags(2 bags, 7 instances, 3 features, 2 classes)
        >>> bags.split(np.arange(8))
        [array([0, 1]), array([2, 3, 4, 5, 6]), array([7])]
    """

    instances: np.ndarray
    offsets: np.ndarray
    _: dataclasses.KW_ONLY
    ids: Sequence[str]
    labels: np.ndarray | None = None
    unknown: Any = None
    class_names: tuple[Any, ...] = ()
    feature_names: tuple[str, ...] | None = None
    truth: np.ndarray | None = None
    known: np.ndarray | None = None
    columns: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    source_rows: np.ndarray | None = None
    sound: Sound | None = None
    true_events: Events | None = None
    member_column: str | None = None
    _drawn_from: tuple[np.ndarray, np.ndarray | None] | None = None
    """The sizes and labels of the bags that these are a large part of. Folds use them to reuse
    the shapes that were compiled for the whole."""
    _imputed: np.ndarray | None = None
    """The fraction of each instance's features that a model has filled in, if it filled any."""

    def __post_init__(self) -> None:
        shape = None if self.labels is None else np.shape(self.labels)
        if shape is None or self.unknown is None or not np.any(self.unknown):
            object.__setattr__(self, "unknown", None if shape is None else np.zeros(shape, bool))
            return
        unknown = np.asarray(self.unknown)
        if unknown.shape != shape or unknown.dtype != bool:
            raise ValueError(
                f"unknown has shape {unknown.shape} and type {unknown.dtype}. Give booleans in the "
                f"shape of the labels, {shape}."
            )
        object.__setattr__(self, "unknown", unknown)
        object.__setattr__(self, "labels", self.labels & ~unknown)

    @classmethod
    def from_list(
        cls,
        instances: Iterable[Any],
        labels: Any = None,
        *,
        ids: Iterable[Any] | None = None,
        class_names: Iterable[Any] | None = None,
        feature_names: Iterable[str] | None = None,
        truth: Iterable[Iterable[Any]] | None = None,
        known: Iterable[Any] | None = None,
        unknown: Any = None,
    ) -> Self:
        """Gather one array for each bag.

        Args:
            instances: An `[n, features...]` array or a DataFrame for each bag. `n` may be 0.
            labels: A set of class names for each bag, a 0/1 or -1/+1 matrix `[bags, C]`, or one
                class name for each bag. NaN in a matrix is unknown, and so is None in place of a
                set or name.
            ids: A name for each bag; by default its position.
            class_names: The classes, in the order of a matrix's columns. By default they are the
                sorted names in `labels`, or a bare matrix's column numbers.
            feature_names: Lets a model match columns by name. By default, the DataFrames' columns.
            truth: For each bag, its instances' class names, `"novel"`, or None where unknown.
            known: In the same form, the instance labels to train on.
            unknown: Boolean `[bags, C]`: more labels that nobody checked.

        Returns:
            `Bags` that hold a copy of the instances.

        Raises:
            ValueError: If the bags differ in their features, or an argument does not fit them.

        Examples:
            >>> import numpy as np
            >>> import mimljax
            >>> arrays = [np.ones((2, 3)), np.ones((5, 3))]
            >>> bags = mimljax.Bags.from_list(arrays, [[1, np.nan], [0, 1]])
            >>> bags
            Bags(2 bags, 7 instances, 3 features, 2 classes)
            >>> bags.unknown.tolist()
            [[False, True], [False, False]]
        """
        arrays = list(instances)
        names = checks.distinct(
            map(str, range(len(arrays)) if ids is None else ids), len(arrays), "bag ids"
        )
        if feature_names is None:
            arrays, feature_names = checks.align_frames(arrays, names)
        flat, offsets = checks.stack_instances(arrays, names)
        features = None
        if feature_names is not None:
            features = checks.distinct(map(str, feature_names), flat.shape[1], "feature names")
        bags = cls(flat, offsets, ids=names, feature_names=features)
        if truth is not None:
            bags = dataclasses.replace(bags, truth=bags._flat_names(truth, "true labels"))
        if labels is not None or unknown is not None:
            bags = bags.with_labels(labels, class_names, unknown=unknown)
        return bags if known is None else bags.with_known(known)

    @classmethod
    def from_arrays(
        cls,
        instances: np.ndarray,
        sizes: Any,
        labels: Any = None,
        *,
        class_names: Iterable[Any] | None = None,
    ) -> Self:
        """Wrap one array of all the instances without copying it.

        It may be larger than memory: open it with `np.load(path, mmap_mode="r")`, and train
        `MIMLClassifier`, or `fit` in minibatches.

        Args:
            instances: `[instances, features...]`, bag after bag.
            sizes: Integer `[bags]`: the number of instances in each bag.
            labels: The bags' labels, in any form that `from_list` takes.
            class_names: The classes, in the order of a matrix's columns.

        Returns:
            `Bags` whose ids are their positions.

        Raises:
            ValueError: If `sizes` does not add up to the number of instances.

        Examples:
            >>> import numpy as np
            >>> import mimljax
            >>> mimljax.Bags.from_arrays(np.ones((7, 3)), [2, 5])
            Bags(2 bags, 7 instances, 3 features, no labels)
        """
        instances = np.asanyarray(instances)
        offsets = checks.offsets_of(instances, sizes)
        bags = cls(instances, offsets, ids=checks.Numbered(len(offsets) - 1))
        return bags if labels is None else bags.with_labels(labels, class_names)

    def _flat_names(self, by_bag: Iterable[Iterable[Any]], what: str) -> np.ndarray:
        names = [
            [None if is_missing(name) else checks.plain(name) for name in bag] for bag in by_bag
        ]
        self.check_one_each(names, f"arrays of {what}")
        for bag, size, name in zip(names, self.sizes, self.ids, strict=True):
            if len(bag) != size:
                raise ValueError(
                    f"Bag {name!r} has {size} instances but {len(bag)} {what}. "
                    "Give one for each instance, with None where it is unknown."
                )
        return np.array([name for bag in names for name in bag], object)

    def with_known(self, known: Iterable[Any]) -> Self:
        """The same bags with instance labels to train on.

        Args:
            known: A list for each bag, or one flat list. Each entry is a class name, `"novel"`,
                `"not "` and a class name, or None. None may stand for a whole bag's list.

        Returns:
            New `Bags` that share these instances.

        Examples:
            >>> import numpy as np
            >>> import mimljax
            >>> bags = mimljax.Bags.from_arrays(np.ones((3, 4)), [2, 1], [{"jay"}, set()])
            >>> bags.with_known([["jay", None], None]).is_known.tolist()
            [True, False, False]
        """
        rows = list(known)
        if len(rows) == len(self.instances) and not any(map(np.ndim, rows)):
            rows = self.split(np.array(rows, object))
        self.check_one_each(rows, "arrays of known labels")
        rows = [
            [None] * size if is_missing(row) else row if np.ndim(row) else [row]
            for row, size in zip(rows, self.sizes, strict=True)
        ]
        for bag, row in zip(self.ids, rows, strict=True):
            several = [name for name in row if not isinstance(name, Hashable)]
            if several:
                raise ValueError(
                    f"Bag {bag!r} has {several[0]!r} among its known labels. Give each instance "
                    "one name, or None."
                )
        return dataclasses.replace(self, known=self._flat_names(rows, "known labels"))

    def with_labels(
        self, labels: Any, class_names: Iterable[Any] | None = None, *, unknown: Any = None
    ) -> Self:
        """The same bags with other labels.

        Args:
            labels: The bags' labels, in any form that `from_list` takes.
            class_names: The classes, in the order of a matrix's columns. By default they come
                from `labels`: the old names are not kept.
            unknown: Boolean `[bags, C]`: more labels that nobody checked.

        Returns:
            New `Bags` that share these instances.

        Examples:
            >>> import numpy as np
            >>> import mimljax
            >>> bags = mimljax.Bags.from_arrays(np.ones((3, 4)), [2, 1])
            >>> bags.with_labels([[1, 0], [0, 0]], ["jay", "wren"]).label_sets
            [{'jay'}, set()]
        """
        if labels is None:
            raise ValueError("There are no labels. Give a label set for each bag.")
        labels = dense(labels)
        self.check_one_each(labels, "labels")
        matrix, missing, classes = parse(labels, class_names)
        bags = dataclasses.replace(self, labels=matrix, class_names=classes, unknown=unknown)
        return dataclasses.replace(bags, unknown=bags.unknown | missing)

    def check_one_each(self, values: Any, what: str) -> None:
        """Raise unless there is one of `values` for each bag.

        Args:
            values: Anything with a length.
            what: Its name in the message, as a plural such as `"weights"`.

        Raises:
            ValueError: If the length is not the number of bags.
        """
        if len(values) == len(self):
            return
        if len(values) == len(self.instances):
            raise ValueError(
                f"There are {len(values)} {what}, one for each instance, but {len(self)} bags. "
                "Give one for each bag."
            )
        raise ValueError(
            f"There are {len(values)} {what} for {len(self)} bags. Give one for each bag."
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def shape(self) -> tuple[int]:
        """`(bags,)`. It makes scikit-learn index these like an array, so that folds stay `Bags`."""
        return (len(self),)

    @property
    def sizes(self) -> np.ndarray:
        """The number of instances in each bag, `[bags]`."""
        return np.diff(self.offsets)

    @property
    def bag_of_instance(self) -> np.ndarray:
        """The position of each instance's bag, `[instances]`."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def label_sets(self) -> list[set[Any]]:
        """Each bag's set of class names, without the unknown ones. The bags must have labels."""
        return [set(itertools.compress(self.class_names, row)) for row in self.require_labels()]

    @property
    def is_known(self) -> np.ndarray:
        """Which instances have a label in `known`, as boolean `[instances]`."""
        if self.known is None:
            return np.zeros(len(self.instances), bool)
        return np.array([name is not None for name in self.known], bool)

    @property
    def is_unlabelled(self) -> np.ndarray:
        """The bags that say nothing, as boolean `[bags]`.

        In such a bag every class is unknown, and no instance is known. `labels` must not be None.
        """
        unlabelled = self.unknown.all(1) & bool(self.require_labels().shape[1])
        if self.known is not None:
            unlabelled[self.bag_of_instance[self.is_known]] = False
        return unlabelled

    @property
    def _is_measured(self) -> np.ndarray:
        """Which instances came with at least one valid number."""
        return np.ones(len(self.instances), bool) if self._imputed is None else self._imputed < 1

    @property
    def _has_evidence(self) -> np.ndarray:
        """Which bags hold an instance that came with a valid number."""
        if self._imputed is None:
            return self.sizes > 0
        return np.bincount(self.bag_of_instance, self._is_measured, len(self)) > 0

    def require_labels(self) -> np.ndarray:
        """The labels, for code that cannot go on without them.

        Returns:
            Boolean `[bags, C]`.

        Raises:
            ValueError: If the bags have no labels.
        """
        if self.labels is None:
            raise ValueError("These bags have no labels. Give a label set for each bag.")
        return self.labels

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Cut an array with a row for each instance into one array for each bag.

        Args:
            values: `[instances, ...]`, bag after bag.

        Returns:
            An `[n, ...]` view of `values` for each bag.
        """
        return [values[start:stop] for start, stop in itertools.pairwise(self.offsets)]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.instances[start:stop] for start, stop in itertools.pairwise(self.offsets))

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice | Sequence[Any] | np.ndarray) -> Self: ...
    def __getitem__(self, index: Any) -> np.ndarray | Self:
        if isinstance(index, int | np.integer):
            bag = range(len(self))[index]
            return self.instances[self.offsets[bag] : self.offsets[bag + 1]]
        chosen = np.arange(len(self))[index]
        sizes = self.sizes[chosen]
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        rows = np.repeat(self.offsets[chosen] - offsets[:-1], sizes) + np.arange(offsets[-1])
        whole = self._drawn_from or (self.sizes, self.labels)
        return dataclasses.replace(
            self,
            instances=as_rows(self.instances).select(rows).array,
            offsets=offsets,
            ids=tuple(self.ids[bag] for bag in chosen),
            labels=None if self.labels is None else self.labels[chosen],
            unknown=None if self.labels is None else self.unknown[chosen],
            known=None if self.known is None else self.known[rows],
            truth=None if self.truth is None else self.truth[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
            source_rows=None if self.source_rows is None else self.source_rows[rows],
            _imputed=None if self._imputed is None else self._imputed[rows],
            _drawn_from=whole if 2.5 * len(rows) >= whole[0].sum() else None,
        )

    def __repr__(self) -> str:
        features = " x ".join(map(str, self.instances.shape[1:]))
        classes = "no labels" if self.labels is None else f"{len(self.class_names)} classes"
        counts = f"{len(self)} bags, {len(self.instances)} instances"
        return f"Bags({counts}, {features} features, {classes})"

    def check_finite(self, cure: str = "Remove it, or fill it in.") -> None:
        """Raise at the first feature that is NaN, infinite or too large for float32.

        Args:
            cure: The sentence that ends the message.

        Raises:
            ValueError: It names the bag, the column and the instance.
        """
        if self.instances.dtype.kind != "f" or not self.instances.size:
            return
        limit = float(np.finfo(np.float32).max)
        for place, rows in as_rows(self.instances).chunks():
            if -limit <= float(rows.min()) and float(rows.max()) <= limit:
                continue
            flat = rows.reshape(len(rows), -1)
            row, column = np.argwhere(~(np.abs(flat) <= np.float32(limit)))[0].tolist()
            bag = int(np.searchsorted(self.offsets, place.start + row, side="right")) - 1
            name = column if self.feature_names is None else self.feature_names[column]
            value = "a missing value (NaN)" if np.isnan(flat[row, column]) else flat[row, column]
            raise ValueError(
                f"Bag {self.ids[bag]!r} has {value} in column {name!r}, at its instance "
                f"{place.start + row - self.offsets[bag]}. {cure}"
            )

    def checked_weights(self, weights: Any) -> np.ndarray:
        """A weight for each bag.

        Args:
            weights: `[bags]` finite numbers of at least 0, or None for all 1.

        Returns:
            Float64 `[bags]`.

        Raises:
            ValueError: If `weights` is anything else.
        """
        array = np.ones(len(self)) if weights is None else np.asarray(weights, np.float64)
        self.check_one_each(np.atleast_1d(array), "weights")
        if array.ndim != 1 or not (np.isfinite(array) & (array >= 0)).all():
            raise ValueError("Bag weights must be finite numbers of at least 0, one for each bag.")
        return array

    def source(self, weights: Any, may_miss: bool) -> Source:
        """What `batches` and `packed` cut their blocks from.

        Args:
            weights: `[bags]`, or None for all 1. An unlabelled bag just gets the weight 0.
            may_miss: As in `batches`.

        Returns:
            A named tuple of the offsets, labels, weights, unknown labels and known instances.

        Raises:
            ValueError: If there are no labels, or a known instance has a class that its bag lacks.
        """
        labels = self.require_labels()
        unlabelled = self.is_unlabelled
        unknown = self.unknown if self.unknown[~unlabelled].any() else None
        weights = np.where(unlabelled, 0, self.checked_weights(weights))
        known = known_columns(self)
        check_listed(self, known, may_miss)
        return Source(self.offsets, labels, weights, unknown, known)

    def _demands(
        self, bound_labels: bool, approximate_above: int | None
    ) -> tuple[Demand, Demand | None]:
        """What these bags need of a layout, and what those that they were drawn from need."""

        def demand(sizes: np.ndarray, labels: np.ndarray | None) -> Demand:
            return Demand.of(sizes, labels if bound_labels else None, approximate_above)

        whole = None if self._drawn_from is None else demand(*self._drawn_from)
        return demand(self.sizes, self.labels), whole

    def batches(
        self,
        batch_size: int | None = None,
        *,
        seed: int | None = None,
        weights: Any = None,
        approximate_above: int | None = None,
        may_miss: bool = False,
    ) -> Iterator[Batch]:
        """Every bag once, in padded batches of very few shapes.

        Args:
            batch_size: The most bags in a batch. By default there is one batch for each shape.
            seed: Shuffles the bags and the batches. None does not shuffle.
            weights: A weight for each bag, `[bags]`; by default 1. An unlabelled bag gets 0.
            approximate_above: As given to `make_train_step`.
            may_miss: For a bag model with a `miss_rate`: a bag's known instances may show one
                class that it does not list.

        Yields:
            A `Batch` of NumPy arrays, for the step of `make_train_step`. Its `unknown` and
            `allowed` are as `log_likelihood` takes them.

        Examples:
            >>> import numpy as np
            >>> import mimljax
            >>> bags = mimljax.Bags.from_arrays(np.ones((12, 3)), [2] * 6, ["jay", "wren"] * 3)
            >>> [int(batch.weights.sum()) for batch in bags.batches(4, seed=0)]
            [3, 3]
        """
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        source = self.source(weights, may_miss)
        placement = packing.place(*self._demands(True, approximate_above))
        for block in packing.batch_blocks(source, placement, batch_size, seed):
            yield block.filled(as_rows(self.instances))

    def packed(
        self,
        *,
        weights: Any = None,
        bound_labels: bool = True,
        approximate_above: int | None = None,
        may_miss: bool = False,
    ) -> Packed:
        """All the bags as one pytree, for full-batch steps.

        Args:
            weights: A weight for each bag, `[bags]`; by default 1. An unlabelled bag gets 0.
            bound_labels: Group bags by their number of labels too, as `log_likelihood` needs.
            approximate_above: As given to `make_train_step`.
            may_miss: As in `batches`.

        Returns:
            A named tuple that the step of `make_train_step` takes in place of a `Batch`. It has
            `instances`, `[rows, features...]`, and `blocks`, one for each padded shape. A block
            is like a `Batch`, but holds row numbers, `[bags, n]`, in place of features. Its
            `lanes`, which may be None, arrange the same rows for a quicker step.

        Examples:
            >>> import numpy as np
            >>> import mimljax
            >>> bags = mimljax.Bags.from_arrays(np.ones((7, 3)), [2, 5], ["jay", "wren"])
            >>> (block,) = bags.packed().blocks
            >>> block.rows[1][block.mask[1]].tolist()
            [2, 3, 4, 5, 6]
        """
        source = self.source(weights, may_miss)
        placement = packing.place(*self._demands(bound_labels, approximate_above))
        return packing.packed(self.instances, source, placement, may_miss)
