"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each layer's gradient covariances."""

from typing import Any

import keras
import tensorflow as tf

_BETA_1, _BETA_2 = 0.95, 0.99  # decay rates of the first and second moments


class Soap(keras.optimizers.Optimizer):
    """Call `update_bases` every few dozen steps. A bias is treated as a matrix of one row."""

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        self._momenta, self._variances, self._covariances, self._bases = [], [], [], []
        for variable in variables:
            shape = (1, *variable.shape)[-2:]
            self._momenta.append(self.add_variable(shape))
            self._variances.append(self.add_variable(shape))
            self._covariances.append([self.add_variable((size, size)) for size in shape])
            self._bases.append([self.add_variable((size, size), "identity") for size in shape])

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        momentum, variance = self._momenta[index], self._variances[index]
        left, right = (tf.convert_to_tensor(basis) for basis in self._bases[index])
        gradient = tf.reshape(gradient, momentum.shape)
        products = tf.matmul(gradient, gradient, transpose_b=True), tf.matmul(gradient, gradient, True)
        for covariance, product in zip(self._covariances[index], products, strict=True):
            covariance.assign_add((1 - _BETA_2) * (product - covariance))
        momentum.assign_add((1 - _BETA_1) * (gradient - momentum))
        variance.assign_add((1 - _BETA_2) * (tf.square(tf.matmul(left, gradient, True) @ right) - variance))
        steps = tf.cast(self.iterations + 1, gradient.dtype)
        scale = learning_rate * tf.sqrt(1 - _BETA_2**steps) / (1 - _BETA_1**steps)
        rotated = tf.matmul(left, momentum, True) @ right / (tf.sqrt(variance) + 1e-12)
        update = tf.matmul(left @ rotated, right, transpose_b=True)
        self.assign_sub(variable, tf.reshape(scale * update, variable.shape))

    def update_bases(self) -> None:
        for variance, covariances, bases in zip(self._variances, self._covariances, self._bases, strict=True):
            overlaps = []
            for covariance, basis in zip(covariances, bases, strict=True):
                new_basis = tf.cast(tf.linalg.eigh(tf.cast(covariance, tf.float64))[1], tf.float32)
                overlaps.append(tf.square(tf.matmul(basis, new_basis, True)))
                basis.assign(new_basis)
            variance.assign(tf.matmul(overlaps[0], variance, True) @ overlaps[1])
